// The type `Keys`: the key-value functions of <weir/store.h>. A Store inherits its slots, so a get runs no Python code.
#include <errno.h>
#include <stdlib.h>
#include <time.h>

#include "stack.h"

// A smaller value takes one call and a second copy. A larger one is measured first, and read straight into its object.
enum { buffer_size = 64 * 1024 };

// A key that no store can hold is missing, as in any mapping.
static bool may_exist(const struct view* key) { return key->size > 0 && key->size <= WEIR_LONGEST_KEY; }

static PyObject* raise_key_error(PyObject* key) {
  PyErr_SetObject(PyExc_KeyError, key);
  return NULL;
}

// Ctrl-C ends the wait of one call. Python may not run its handler between two subscripts, so the next would wait
// again.
static bool end_call_and_check_signals(const struct call* call) {
  end_call(call);
  return PyErr_CheckSignals() == 0;
}

// These are false with an exception set. Otherwise what libweir returns is in `result`.

static bool read_value(PyObject* self, const struct view* key, void* data, size_t size, uint64_t offset,
                       int64_t* result) {
  struct call call;
  if (!begin_call(self, &call)) return false;
  *result = may_exist(key) ? weir_kv_get(call.stack, key->data, key->size, data, size, offset) : -ENOENT;
  return end_call_and_check_signals(&call);
}

static bool measure_value(PyObject* self, const struct view* key, int64_t* result) {
  struct call call;
  if (!begin_call(self, &call)) return false;
  *result = may_exist(key) ? weir_kv_size(call.stack, key->data, key->size) : -ENOENT;
  return end_call_and_check_signals(&call);
}

// These return NULL with no exception if the key is missing.

static PyObject* missing_or_error(int64_t result) { return result == -ENOENT ? NULL : raise_error(result); }

static PyObject* large_value(PyObject* self, struct handle* handle, const struct view* key) {
  int64_t size = 0;
  if (!measure_value(self, key, &size)) return NULL;
  if (size < 0) return missing_or_error(size);
  // A writer may change the size before the read. An empty bytes object is shared, so it cannot serve as room.
  for (int64_t room = size > 0 ? size : 1;; room *= 2) {
    PyObject* whole = PyBytes_FromStringAndSize(NULL, room);
    if (whole == NULL) return NULL;
    // Reading into the byte of the object's final NUL shows whether the value has grown.
    char* data = PyBytes_AsString(whole);
    if (!read_value(self, key, data, room + 1, 0, &size)) {
      Py_DECREF(whole);
      return NULL;
    }
    data[room] = '\0';
    handle->expects_large_value = size >= buffer_size;
    if (size == room) return whole;
    PyObject* shorter = size >= 0 && size < room ? PyBytes_FromStringAndSize(data, size) : NULL;
    Py_DECREF(whole);
    if (size < room) return size >= 0 ? shorter : missing_or_error(size);
  }
}

static PyObject* value_at(PyObject* self, const struct view* key) {
  struct handle* handle = open_handle(self);
  if (handle == NULL) return NULL;
  if (handle->expects_large_value) return large_value(self, handle, key);
  char* buffer = handle->spare_buffer != NULL ? handle->spare_buffer : malloc(buffer_size);
  if (buffer == NULL) return PyErr_NoMemory();
  handle->spare_buffer = NULL;
  int64_t size = 0;
  const bool is_read = read_value(self, key, buffer, buffer_size, 0, &size);
  PyObject* value = NULL;
  if (is_read && size < buffer_size)
    value = size >= 0 ? PyBytes_FromStringAndSize(buffer, size) : missing_or_error(size);
  free(handle->spare_buffer);
  handle->spare_buffer = buffer;
  return is_read && size == buffer_size ? large_value(self, handle, key) : value;
}

static PyObject* value_of(PyObject* self, PyObject* key_object) {
  struct view key;
  if (!view_to_read(key_object, &key)) return NULL;
  PyObject* value = value_at(self, &key);
  release_view(&key);
  return value;
}

static PyObject* keys_subscript(PyObject* self, PyObject* key) {
  PyObject* value = value_of(self, key);
  return value != NULL || PyErr_Occurred() != NULL ? value : raise_key_error(key);
}

static PyObject* keys_get(PyObject* self, PyObject* arguments, PyObject* keywords) {
  static char* names[] = {"key", "default", NULL};
  PyObject* key = NULL;
  PyObject* fallback = Py_None;
  if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O|O:get", names, &key, &fallback)) return NULL;
  PyObject* value = value_of(self, key);
  if (value != NULL || PyErr_Occurred() != NULL) return value;
  Py_IncRef(fallback);
  return fallback;
}

static int64_t coarse_milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

// Without the GIL. Returns 0 or a negated errno. It stops early so that Python can run its handler for Ctrl-C, and so
// that the values are copied again while they are in the processor's cache.
static int64_t gather_values(weir_stack* stack, const struct view* keys, size_t count, struct strings* values) {
  enum { most_milliseconds = 5, most_bytes = 1024 * 1024 };
  const int64_t deadline = coarse_milliseconds() + most_milliseconds;
  for (int64_t room = buffer_size; values->count < count && values->size < most_bytes;) {
    const struct view* key = &keys[values->count];
    char* data = room_for_string(values, room);
    if (data == NULL) break;
    const int64_t size = may_exist(key) ? weir_kv_get(stack, key->data, key->size, data, room, 0) : -ENOENT;
    if (size < 0 && size != -ENOENT) return size;
    if (size < room) keep_string(values, size);
    if (values->count > 0 && coarse_milliseconds() > deadline) break;
    if (size == room) {
      const int64_t whole = weir_kv_size(stack, key->data, key->size);
      room = whole >= 2 * room ? whole + 1 : 2 * room;
    }
  }
  return 0;
}

static PyObject* keys_get_many(PyObject* self, PyObject* iterable) {
  PyObject* tuple = PySequence_Tuple(iterable);
  if (tuple == NULL) return NULL;
  const Py_ssize_t count = PyTuple_Size(tuple);
  struct view* keys = calloc(count + 1, sizeof *keys);
  PyObject* list = keys != NULL ? NULL : PyErr_NoMemory();
  Py_ssize_t viewed = 0;
  while (keys != NULL && viewed < count && view_to_read(PyTuple_GetItem(tuple, viewed), &keys[viewed])) ++viewed;
  struct call call;
  if (keys != NULL && viewed == count && begin_call(self, &call)) {
    struct strings values = {0};
    const int64_t result = gather_values(call.stack, keys, count, &values);
    end_call(&call);
    list = strings_or_error(&values, result);
  }
  while (viewed > 0) release_view(&keys[--viewed]);
  free(keys);
  Py_DECREF(tuple);
  return list;
}

static PyObject* keys_get_into(PyObject* self, PyObject* arguments, PyObject* keywords) {
  static char* names[] = {"key", "buffer", "offset", NULL};
  PyObject* key_object = NULL;
  PyObject* room_object = NULL;
  long long offset = 0;
  if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OO|L:get_into", names, &key_object, &room_object, &offset)) {
    return NULL;
  }
  if (offset < 0) return PyErr_Format(PyExc_ValueError, "an offset cannot be negative");
  struct view key = {0};
  struct view room = {0};
  int64_t result = 0;
  const bool is_done = view_to_read(key_object, &key) && view_to_write(room_object, &room) &&
                       read_value(self, &key, room.data, room.size, offset, &result);
  release_view(&room);
  release_view(&key);
  if (!is_done) return NULL;
  return result == -ENOENT ? raise_key_error(key_object) : int_or_error(result);
}

static bool measure(PyObject* self, PyObject* key_object, int64_t* result) {
  struct view key;
  if (!view_to_read(key_object, &key)) return false;
  const bool is_done = measure_value(self, &key, result);
  release_view(&key);
  return is_done;
}

static PyObject* keys_size_of(PyObject* self, PyObject* key) {
  int64_t result = 0;
  if (!measure(self, key, &result)) return NULL;
  return result == -ENOENT ? raise_key_error(key) : int_or_error(result);
}

static int keys_contains(PyObject* self, PyObject* key) {
  int64_t result = 0;
  if (!measure(self, key, &result)) return -1;
  if (result >= 0 || result == -ENOENT) return result >= 0;
  raise_error(result);
  return -1;
}

// A NULL value deletes the key.
static int change(PyObject* self, PyObject* key_object, PyObject* value_object, unsigned flags) {
  struct view key = {0};
  struct view value = {0};
  struct call call;
  const bool deletes = value_object == NULL;
  bool is_done =
      view_to_read(key_object, &key) && (deletes || view_to_read(value_object, &value)) && begin_call(self, &call);
  int result = -ENOENT;
  if (is_done) {
    if (!deletes) result = weir_kv_put(call.stack, key.data, key.size, value.data, value.size, flags);
    if (deletes && may_exist(&key)) result = weir_kv_delete(call.stack, key.data, key.size, flags);
    is_done = end_call_and_check_signals(&call);
  }
  release_view(&value);
  release_view(&key);
  if (!is_done) return -1;
  if (deletes && result == -ENOENT) {
    raise_key_error(key_object);
  } else if (result < 0) {
    raise_error(result);
  }
  return result < 0 ? -1 : 0;
}

static int keys_assign(PyObject* self, PyObject* key, PyObject* value) { return change(self, key, value, 0); }

static PyObject* keys_change(PyObject* self, PyObject* arguments) {
  PyObject* key = NULL;
  PyObject* value = NULL;
  int is_durable = 0;
  if (!PyArg_ParseTuple(arguments, "pO|O", &is_durable, &key, &value)) return NULL;
  return change(self, key, value, is_durable ? WEIR_DURABLE : 0) == 0 ? none_or_error(0) : NULL;
}

// A tuple of tuples of bytes cannot change, so the pointers hold without the GIL.
static bool parse_changes(PyObject* tuple, weir_kv_change* changes) {
  for (Py_ssize_t index = 0; index < PyTuple_Size(tuple); ++index) {
    PyObject* key = NULL;
    PyObject* value = NULL;
    if (!PyArg_ParseTuple(PyTuple_GetItem(tuple, index), "SO", &key, &value)) return false;
    changes[index] = (weir_kv_change){PyBytes_AsString(key), PyBytes_Size(key), NULL, 0};
    if (value == Py_None) continue;
    changes[index].value = PyBytes_AsString(value);
    if (changes[index].value == NULL) return false;
    changes[index].value_size = PyBytes_Size(value);
  }
  return true;
}

static PyObject* keys_apply(PyObject* self, PyObject* arguments) {
  PyObject* tuple = NULL;
  int is_durable = 0;
  if (!PyArg_ParseTuple(arguments, "O!p", &PyTuple_Type, &tuple, &is_durable)) return NULL;
  const size_t count = PyTuple_Size(tuple);
  weir_kv_change* changes = calloc(count + 1, sizeof *changes);
  if (changes == NULL) return PyErr_NoMemory();
  struct call call;
  PyObject* answer = NULL;
  if (parse_changes(tuple, changes) && begin_call(self, &call)) {
    const int result = weir_kv_apply(call.stack, changes, count, is_durable ? WEIR_DURABLE : 0);
    end_call(&call);
    answer = none_or_error(result);
  }
  free(changes);
  return answer;
}

static PyObject* keys_list(PyObject* self, PyObject* arguments) {
  PyObject* prefix = NULL;
  PyObject* after = NULL;
  Py_ssize_t most = 0;
  struct call call;
  if (!PyArg_ParseTuple(arguments, "SSn", &prefix, &after, &most)) return NULL;
  const char* const prefix_bytes = PyBytes_AsString(prefix);
  const char* const after_bytes = PyBytes_AsString(after);
  const size_t prefix_size = PyBytes_Size(prefix);
  const size_t after_size = PyBytes_Size(after);
  if (!begin_call(self, &call)) return NULL;
  struct strings strings = {.most = most};
  const int result =
      weir_kv_list(call.stack, prefix_bytes, prefix_size, after_bytes, after_size, gather_string, &strings);
  end_call(&call);
  return strings_or_error(&strings, result);
}

static PyObject* keys_usage(PyObject* self, PyObject* Py_UNUSED(nothing)) {
  struct call call;
  if (!begin_call(self, &call)) return NULL;
  weir_kv_space space;
  const int result = weir_kv_usage(call.stack, &space);
  end_call(&call);
  if (result < 0) return raise_error(result);
  return Py_BuildValue("LLLL", (long long)space.capacity, (long long)space.used, (long long)space.keys,
                       (long long)space.index_memory);
}

static PyObject* keys_open_snapshot(PyObject* self, PyObject* arguments) {
  PyObject* store = NULL;
  struct call call;
  if (!PyArg_ParseTuple(arguments, "O!", stack_type, &store) || !begin_call(store, &call)) return NULL;
  weir_stack* snapshot = NULL;
  const int result = weir_kv_snapshot(call.stack, &snapshot);
  end_call(&call);
  return result < 0 ? raise_error(result) : adopt_stack(self, snapshot);
}

static PyMethodDef methods[] = {
    {"get", (PyCFunction)(void (*)(void))keys_get, METH_VARARGS | METH_KEYWORDS,
     "get($self, key, default=None)\n--\n\nThe key's value, or `default`."},
    {"get_into", (PyCFunction)(void (*)(void))keys_get_into, METH_VARARGS | METH_KEYWORDS,
     "get_into($self, key, buffer, offset=0)\n--\n\nCopies as much of the value from `offset` on as fits, and returns "
     "how many bytes. The rest of the buffer may be overwritten too."},
    {"size_of", keys_size_of, METH_O, "size_of($self, key, /)\n--\n\nThe size of the key's value."},
    {"_get_many", keys_get_many, METH_O, NULL},
    {"_change", keys_change, METH_VARARGS, NULL},
    {"_apply", keys_apply, METH_VARARGS, NULL},
    {"_list", keys_list, METH_VARARGS, NULL},
    {"_usage", keys_usage, METH_NOARGS, NULL},
    {"_open_snapshot", keys_open_snapshot, METH_VARARGS, NULL},
    {0}};

static PyType_Slot slots[] = {{Py_mp_subscript, keys_subscript},
                              {Py_mp_ass_subscript, keys_assign},
                              {Py_sq_contains, keys_contains},
                              {Py_tp_methods, methods},
                              {0}};

PyType_Spec keys_spec = {"weir._native.Keys", 0, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
