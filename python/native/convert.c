#include "convert.h"

#include <stdlib.h>
#include <string.h>

PyAPI_FUNC(int) PyObject_GetBuffer(PyObject* object, struct view* view, int flags);
PyAPI_FUNC(void) PyBuffer_Release(struct view* view);

enum { contiguous = 0, contiguous_and_writable = 1 };

bool view_to_read(PyObject* object, struct view* view) {
  if (PyBytes_CheckExact(object)) {
    view->owner = NULL;
    return PyBytes_AsStringAndSize(object, (char**)&view->data, &view->size) == 0;
  }
  if (PyUnicode_Check(object)) {
    PyErr_SetString(PyExc_TypeError, "a store holds bytes, not str; use str.encode()");
    return false;
  }
  return PyObject_GetBuffer(object, view, contiguous) == 0;
}

bool view_to_write(PyObject* object, struct view* view) {
  return PyObject_GetBuffer(object, view, contiguous_and_writable) == 0;
}

void release_view(struct view* view) {
  if (view->owner != NULL) PyBuffer_Release(view);
}

PyObject* raise_error(int64_t result) {
  // Calling OSError picks the subclass for the errno.
  PyObject* error =
      PyObject_CallFunction(PyExc_OSError, "iN", (int)-result, PyUnicode_DecodeFSDefault(weir_last_error()));
  if (error == NULL) return NULL;
  PyErr_SetObject((PyObject*)Py_TYPE(error), error);
  Py_DECREF(error);
  return NULL;
}

PyObject* none_or_error(int64_t result) {
  if (result < 0) return raise_error(result);
  // Not Py_RETURN_NONE: in newer headers it leaves out the reference that older interpreters count.
  Py_IncRef(Py_None);
  return Py_None;
}

PyObject* int_or_error(int64_t result) { return result < 0 ? raise_error(result) : PyLong_FromLongLong(result); }

char* room_for_string(struct strings* strings, size_t size) {
  const size_t needed = strings->size + sizeof(int64_t) + size;
  if (needed > strings->capacity) {
    char* larger = realloc(strings->bytes, 2 * needed);
    strings->lacks_memory = larger == NULL;
    if (larger == NULL) return NULL;
    strings->bytes = larger;
    strings->capacity = 2 * needed;
  }
  return strings->bytes + strings->size + sizeof(int64_t);
}

void keep_string(struct strings* strings, int64_t size) {
  memcpy(strings->bytes + strings->size, &size, sizeof size);
  strings->size += sizeof size + (size > 0 ? size : 0);
  ++strings->count;
}

int gather_string(void* argument, const char* data, size_t size) {
  struct strings* strings = argument;
  char* room = room_for_string(strings, size);
  if (room == NULL) return 1;
  memcpy(room, data, size);
  keep_string(strings, (int64_t)size);
  return strings->count == strings->most;
}

static PyObject* list_of(const struct strings* strings) {
  PyObject* list = PyList_New((Py_ssize_t)strings->count);
  const char* next = strings->bytes;
  for (size_t index = 0; list != NULL && index < strings->count; ++index) {
    int64_t size = 0;
    memcpy(&size, next, sizeof size);
    PyObject* item = size >= 0 ? PyBytes_FromStringAndSize(next + sizeof size, size) : none_or_error(0);
    if (item == NULL || PyList_SetItem(list, (Py_ssize_t)index, item) != 0) Py_CLEAR(list);
    next += sizeof size + (size > 0 ? size : 0);
  }
  return list;
}

PyObject* strings_or_error(struct strings* strings, int64_t result) {
  PyObject* list = result < 0 ? raise_error(result) : strings->lacks_memory ? PyErr_NoMemory() : list_of(strings);
  free(strings->bytes);
  return list;
}
