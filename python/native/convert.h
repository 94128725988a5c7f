// Python's limited API, and the conversions between its objects and what libweir takes and gives.
#pragma once

// One binary serves every CPython from this version on.
#define Py_LIMITED_API 0x03090000
// No format may have a `#`: built with the headers of 3.13 or later, it fails on 3.10 to 3.12.
#include <Python.h>
#include <stdbool.h>
#include <weir/store.h>

// The limited API has had the buffer protocol only since 3.11, but 3.9 and 3.10 export the same functions and layout.
struct view {
  void* data;
  PyObject* owner;
  Py_ssize_t size;
  Py_ssize_t item_size;
  int is_read_only;
  int dimensions;
  void* unused[5];
};

// Each is false with an exception set, or else needs `release_view`. The memory stays in place without the GIL.
bool view_to_read(PyObject* object, struct view* view);
bool view_to_write(PyObject* object, struct view* view);
void release_view(struct view* view);

// Raises the OSError for a negated errno, with this thread's last message from libweir. Returns NULL.
PyObject* raise_error(int64_t result);
// None, or an int, unless `result` is an error.
PyObject* none_or_error(int64_t result);
PyObject* int_or_error(int64_t result);

// Gathers names or values without the GIL, each after its size. It starts as zeroes.
struct strings {
  size_t most;
  size_t count;
  char* bytes;
  size_t size;
  size_t capacity;
  bool lacks_memory;
};

// Where to put the next string, of up to `size` bytes; NULL if there is no memory.
char* room_for_string(struct strings* strings, size_t size);
// Keeps the first `size` bytes of that room. A negative size stands for None.
void keep_string(struct strings* strings, int64_t size);
// Both steps, as a weir_visit whose argument is a `struct strings`. It ends a listing at `most`.
int gather_string(void* argument, const char* data, size_t size);
// A list of bytes, unless `result` is an error. It frees the strings.
PyObject* strings_or_error(struct strings* strings, int64_t result);
