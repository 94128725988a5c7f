// The type `Files`: the file functions of <weir/store.h>, with paths as bytes and open files as numbers.
#include <limits.h>

#include "stack.h"

// Parses `arguments` into the variables that follow `format`, and sets `result` to `expression`, which may use `call`.
#define PARSE_AND_CALL(expression, format, ...)                                                   \
  struct call call;                                                                               \
  if (!PyArg_ParseTuple(arguments, format, __VA_ARGS__) || !begin_call(self, &call)) return NULL; \
  const int64_t result = (expression);                                                            \
  end_call(&call)

static PyObject* files_open(PyObject* self, PyObject* arguments) {
  const char* path = NULL;
  int flags = 0;
  unsigned mode = 0;
  PARSE_AND_CALL(weir_file_open(call.stack, WEIR_ROOT, path, flags, mode), "yiI", &path, &flags, &mode);
  return int_or_error(result);
}

static PyObject* files_close(PyObject* self, PyObject* arguments) {
  long long file = 0;
  PARSE_AND_CALL(weir_file_close(call.stack, file), "L", &file);
  return none_or_error(result);
}

// An offset of -1 is WEIR_AT_POSITION.
static PyObject* transfer(PyObject* self, PyObject* arguments, bool reads) {
  long long file = 0;
  PyObject* object = NULL;
  long long offset = 0;
  struct view view;
  if (!PyArg_ParseTuple(arguments, "LOL", &file, &object, &offset)) return NULL;
  if (!(reads ? view_to_write : view_to_read)(object, &view)) return NULL;
  struct call call;
  PyObject* moved = NULL;
  if (begin_call(self, &call)) {
    const int64_t result = reads ? weir_file_read(call.stack, file, view.data, view.size, offset)
                                 : weir_file_write(call.stack, file, view.data, view.size, offset);
    end_call(&call);
    moved = int_or_error(result);
  }
  release_view(&view);
  return moved;
}

static PyObject* files_read(PyObject* self, PyObject* arguments) { return transfer(self, arguments, true); }
static PyObject* files_write(PyObject* self, PyObject* arguments) { return transfer(self, arguments, false); }

static PyObject* files_seek(PyObject* self, PyObject* arguments) {
  long long file = 0;
  long long offset = 0;
  int whence = 0;
  PARSE_AND_CALL(weir_file_seek(call.stack, file, offset, whence), "LLi", &file, &offset, &whence);
  return int_or_error(result);
}

static PyObject* files_list(PyObject* self, PyObject* arguments) {
  long long directory = 0;
  struct strings strings = {0};
  PARSE_AND_CALL(weir_file_list(call.stack, directory, gather_string, &strings), "L", &directory);
  return strings_or_error(&strings, result);
}

static PyObject* files_stat(PyObject* self, PyObject* arguments) {
  long long at = 0;
  int flags = 0;
  const char* path = NULL;
  struct stat status;
  PARSE_AND_CALL(weir_file_stat(call.stack, at, path, &status, flags), "Li|y", &at, &flags, &path);
  if (result < 0) return raise_error(result);
  typedef unsigned long long number;
  return Py_BuildValue("(KKKKKKK)((ll)(ll)(ll))KK", (number)status.st_mode, (number)status.st_ino,
                       (number)status.st_dev, (number)status.st_nlink, (number)status.st_uid, (number)status.st_gid,
                       (number)status.st_size, status.st_atim.tv_sec, status.st_atim.tv_nsec, status.st_mtim.tv_sec,
                       status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec, (number)status.st_blksize,
                       (number)status.st_blocks);
}

static PyObject* files_statvfs(PyObject* self, PyObject* Py_UNUSED(nothing)) {
  struct call call;
  if (!begin_call(self, &call)) return NULL;
  struct statvfs space;
  const int result = weir_file_statvfs(call.stack, &space);
  end_call(&call);
  if (result < 0) return raise_error(result);
  return Py_BuildValue("kkkkkkkkkk", space.f_bsize, space.f_frsize, space.f_blocks, space.f_bfree, space.f_bavail,
                       space.f_files, space.f_ffree, space.f_favail, space.f_flag, space.f_namemax);
}

static PyObject* files_truncate(PyObject* self, PyObject* arguments) {
  long long at = 0;
  long long size = 0;
  const char* path = NULL;
  PARSE_AND_CALL(weir_file_truncate(call.stack, at, path, size), "LL|y", &at, &size, &path);
  return none_or_error(result);
}

static PyObject* files_chmod(PyObject* self, PyObject* arguments) {
  const char* path = NULL;
  unsigned mode = 0;
  PARSE_AND_CALL(weir_file_chmod(call.stack, WEIR_ROOT, path, mode), "yI", &path, &mode);
  return none_or_error(result);
}

static PyObject* files_chown(PyObject* self, PyObject* arguments) {
  const char* path = NULL;
  unsigned user = 0;
  unsigned group = 0;
  PARSE_AND_CALL(weir_file_chown(call.stack, WEIR_ROOT, path, user, group, 0), "yII", &path, &user, &group);
  return none_or_error(result);
}

static PyObject* files_set_times(PyObject* self, PyObject* arguments) {
  const char* path = NULL;
  struct timespec times[2] = {{0, UTIME_NOW}, {0, UTIME_NOW}};
  PARSE_AND_CALL(weir_file_set_times(call.stack, WEIR_ROOT, path, times, 0), "y|(ll)(ll)", &path, &times[0].tv_sec,
                 &times[0].tv_nsec, &times[1].tv_sec, &times[1].tv_nsec);
  return none_or_error(result);
}

static PyObject* files_mkdir(PyObject* self, PyObject* arguments) {
  const char* path = NULL;
  unsigned mode = 0;
  PARSE_AND_CALL(weir_file_mkdir(call.stack, WEIR_ROOT, path, mode), "yI", &path, &mode);
  return none_or_error(result);
}

static PyObject* files_rmdir(PyObject* self, PyObject* arguments) {
  const char* path = NULL;
  PARSE_AND_CALL(weir_file_rmdir(call.stack, WEIR_ROOT, path), "y", &path);
  return none_or_error(result);
}

static PyObject* files_unlink(PyObject* self, PyObject* arguments) {
  const char* path = NULL;
  PARSE_AND_CALL(weir_file_unlink(call.stack, WEIR_ROOT, path), "y", &path);
  return none_or_error(result);
}

static PyObject* files_rename(PyObject* self, PyObject* arguments) {
  const char* from = NULL;
  const char* to = NULL;
  PARSE_AND_CALL(weir_file_rename(call.stack, WEIR_ROOT, from, to, 0), "yy", &from, &to);
  return none_or_error(result);
}

static PyObject* files_link(PyObject* self, PyObject* arguments) {
  const char* from = NULL;
  const char* to = NULL;
  PARSE_AND_CALL(weir_file_link(call.stack, WEIR_ROOT, from, to), "yy", &from, &to);
  return none_or_error(result);
}

static PyObject* files_symlink(PyObject* self, PyObject* arguments) {
  const char* text = NULL;
  const char* path = NULL;
  PARSE_AND_CALL(weir_file_symlink(call.stack, WEIR_ROOT, text, path), "yy", &text, &path);
  return none_or_error(result);
}

static PyObject* files_readlink(PyObject* self, PyObject* arguments) {
  const char* path = NULL;
  char text[PATH_MAX];
  PARSE_AND_CALL(weir_file_readlink(call.stack, WEIR_ROOT, path, text, sizeof text), "y", &path);
  return result < 0 ? raise_error(result) : PyBytes_FromStringAndSize(text, result);
}

static PyMethodDef methods[] = {
    {"open_file", files_open, METH_VARARGS, NULL},    {"close_file", files_close, METH_VARARGS, NULL},
    {"read", files_read, METH_VARARGS, NULL},         {"write", files_write, METH_VARARGS, NULL},
    {"seek", files_seek, METH_VARARGS, NULL},         {"names", files_list, METH_VARARGS, NULL},
    {"stat", files_stat, METH_VARARGS, NULL},         {"statvfs", files_statvfs, METH_NOARGS, NULL},
    {"truncate", files_truncate, METH_VARARGS, NULL}, {"chmod", files_chmod, METH_VARARGS, NULL},
    {"chown", files_chown, METH_VARARGS, NULL},       {"set_times", files_set_times, METH_VARARGS, NULL},
    {"mkdir", files_mkdir, METH_VARARGS, NULL},       {"rmdir", files_rmdir, METH_VARARGS, NULL},
    {"unlink", files_unlink, METH_VARARGS, NULL},     {"rename", files_rename, METH_VARARGS, NULL},
    {"link", files_link, METH_VARARGS, NULL},         {"symlink", files_symlink, METH_VARARGS, NULL},
    {"readlink", files_readlink, METH_VARARGS, NULL}, {0}};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {0}};

PyType_Spec files_spec = {"weir._native.Files", 0, 0, Py_TPFLAGS_DEFAULT, slots};
