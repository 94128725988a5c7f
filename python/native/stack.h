// The type `Stack`, which owns a weir_stack, and the calls that use one without the GIL.
#pragma once

#include <stdatomic.h>

#include "convert.h"

// It is apart from its object, so that it can still be closed when the interpreter has gone.
struct handle {
  weir_stack* _Atomic stack;
  // One for each call in progress, and one until `close`. Whoever takes away the last closes the stack.
  atomic_size_t holds;

  // The GIL guards the rest.
  bool is_closed;
  pid_t opener;
  struct handle* next;
  struct handle** link;
  // What keys.c keeps from one get to the next.
  char* spare_buffer;
  bool expects_large_value;
};

struct stack_object {
  PyObject base;
  // NULL until it is opened.
  struct handle* handle;
};

struct call {
  weir_stack* stack;
  struct handle* handle;
  PyThreadState* thread;
};

extern PyType_Spec stack_spec;
extern PyType_Spec keys_spec;
extern PyType_Spec files_spec;
extern PyObject* stack_type;
extern PyObject* closed_error;

// NULL, with ClosedError set, unless the object is open.
struct handle* open_handle(PyObject* self);
// Releases the GIL, and keeps the stack open until `end_call`. False, with the GIL, as for `open_handle`.
bool begin_call(PyObject* self, struct call* call);
void end_call(const struct call* call);

// Makes `self` the owner of `stack`, and returns None. On failure it closes the stack.
PyObject* adopt_stack(PyObject* self, weir_stack* stack);
// For after the interpreter's end: closes the stacks that this process has opened and never closed.
void close_remaining_stacks(void);
