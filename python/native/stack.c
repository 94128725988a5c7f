#include "stack.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

PyObject* stack_type;
PyObject* closed_error;
static struct handle* handles;

// Without the GIL, since closing a hosted store waits for its device.
static void drop_hold(struct handle* handle) {
  if (atomic_fetch_sub(&handle->holds, 1) != 1) return;
  weir_close(handle->stack);
  handle->stack = NULL;
}

static void close_handle(struct handle* handle) {
  if (handle == NULL || handle->is_closed) return;
  handle->is_closed = true;
  PyThreadState* thread = PyEval_SaveThread();
  drop_hold(handle);
  PyEval_RestoreThread(thread);
}

static struct handle* handle_of(PyObject* self) { return ((struct stack_object*)self)->handle; }

struct handle* open_handle(PyObject* self) {
  struct handle* handle = handle_of(self);
  if (handle != NULL && !handle->is_closed) return handle;
  PyObject* arguments = Py_BuildValue("is", EBADF, "the store is closed");
  if (arguments != NULL) PyErr_SetObject(closed_error, arguments);
  Py_XDECREF(arguments);
  return NULL;
}

bool begin_call(PyObject* self, struct call* call) {
  call->handle = open_handle(self);
  if (call->handle == NULL) return false;
  atomic_fetch_add(&call->handle->holds, 1);
  call->stack = call->handle->stack;
  call->thread = PyEval_SaveThread();
  return true;
}

void end_call(const struct call* call) {
  // In this order, since a daemon thread never gets the GIL back from an interpreter that is ending.
  drop_hold(call->handle);
  PyEval_RestoreThread(call->thread);
}

PyObject* adopt_stack(PyObject* self, weir_stack* stack) {
  const bool is_new = handle_of(self) == NULL;
  struct handle* handle = is_new ? malloc(sizeof *handle) : NULL;
  if (handle == NULL) {
    weir_close(stack);
    return is_new ? PyErr_NoMemory() : PyErr_Format(PyExc_RuntimeError, "a store is opened only once");
  }
  *handle = (struct handle){.stack = stack, .holds = 1, .opener = getpid(), .next = handles, .link = &handles};
  if (handles != NULL) handles->link = &handle->next;
  handles = handle;
  ((struct stack_object*)self)->handle = handle;
  return none_or_error(0);
}

void close_remaining_stacks(void) {
  // A daemon thread may be in a call. One that waits for a limit must not hold the exit up.
  int milliseconds_left = 1000;
  for (struct handle* handle = handles; handle != NULL; handle = handle->next) {
    if (handle->opener != getpid()) continue;
    if (!handle->is_closed) drop_hold(handle);
    handle->is_closed = true;
    while (handle->stack != NULL && (handle->holds == 0 || milliseconds_left-- > 0)) usleep(1000);
  }
}

static void stack_dealloc(PyObject* self) {
  struct handle* handle = handle_of(self);
  if (handle != NULL) {
    close_handle(handle);
    *handle->link = handle->next;
    if (handle->next != NULL) handle->next->link = handle->link;
    free(handle->spare_buffer);
    free(handle);
  }
  PyTypeObject* type = Py_TYPE(self);
  ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
  Py_DECREF(type);
}

static int open_stack(const char* directory, const char* name, weir_stack** stack) {
  weir_runtime* runtime = NULL;
  int result = directory != NULL ? weir_connect(directory, &runtime) : 0;
  if (result == 0) result = weir_open(runtime, name, stack);
  weir_disconnect(runtime);
  return result;
}

static PyObject* stack_open(PyObject* self, PyObject* arguments) {
  const char* name = NULL;
  const char* directory = NULL;
  if (!PyArg_ParseTuple(arguments, "y|y", &name, &directory)) return NULL;
  weir_stack* stack = NULL;
  PyThreadState* thread = PyEval_SaveThread();
  const int result = open_stack(directory, name, &stack);
  PyEval_RestoreThread(thread);
  return result < 0 ? raise_error(result) : adopt_stack(self, stack);
}

static PyObject* stack_share(PyObject* self, PyObject* Py_UNUSED(nothing)) {
  struct call call;
  if (!begin_call(self, &call)) return NULL;
  const char* directory = NULL;
  const char* name = NULL;
  const int result = weir_share(call.stack, &directory, &name);
  // Another thread may close the stack, and with it the two strings, once the call has ended.
  struct strings strings = {0};
  if (result == 0 && gather_string(&strings, directory, strlen(directory)) == 0)
    gather_string(&strings, name, strlen(name));
  end_call(&call);
  return strings_or_error(&strings, result);
}

static PyObject* stack_set_timeout(PyObject* self, PyObject* arguments) {
  long long nanoseconds = 0;
  const struct handle* handle = PyArg_ParseTuple(arguments, "L", &nanoseconds) ? open_handle(self) : NULL;
  if (handle == NULL) return NULL;
  weir_set_timeout(handle->stack, nanoseconds);
  return none_or_error(0);
}

static PyObject* stack_flush(PyObject* self, PyObject* Py_UNUSED(nothing)) {
  struct call call;
  if (!begin_call(self, &call)) return NULL;
  const int result = weir_flush(call.stack);
  end_call(&call);
  return none_or_error(result);
}

static PyObject* stack_close(PyObject* self, PyObject* Py_UNUSED(nothing)) {
  close_handle(handle_of(self));
  return none_or_error(0);
}

static PyObject* stack_closed(PyObject* self, void* Py_UNUSED(closure)) {
  return PyBool_FromLong(handle_of(self) == NULL || handle_of(self)->is_closed);
}

static PyMethodDef methods[] = {
    {"_open", stack_open, METH_VARARGS, NULL},
    {"_share", stack_share, METH_NOARGS, NULL},
    {"_set_timeout", stack_set_timeout, METH_VARARGS, NULL},
    {"flush", stack_flush, METH_NOARGS, "Makes the changes so far survive a power failure."},
    {"close", stack_close, METH_NOARGS, "Refuses new calls. The stack closes when the calls in progress have ended."},
    {0}};

static PyGetSetDef properties[] = {{"closed", stack_closed, NULL, NULL, NULL}, {0}};

static PyType_Slot slots[] = {
    {Py_tp_dealloc, stack_dealloc}, {Py_tp_methods, methods}, {Py_tp_getset, properties}, {0}};

PyType_Spec stack_spec = {"weir._native.Stack", sizeof(struct stack_object), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
