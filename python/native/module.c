// The module weir._native. python/weir/_native.pyi has its types.
#include "stack.h"

static PyObject* set_context(PyObject* Py_UNUSED(module), PyObject* arguments) {
  const char* tag = NULL;
  if (!PyArg_ParseTuple(arguments, "|y", &tag)) return NULL;
  weir_set_context(tag);
  return none_or_error(0);
}

static PyObject* find_daemon(PyObject* Py_UNUSED(module), PyObject* arguments) {
  const char* directory = NULL;
  if (!PyArg_ParseTuple(arguments, "|y", &directory)) return NULL;
  weir_runtime* runtime = NULL;
  PyThreadState* thread = PyEval_SaveThread();
  const int result = weir_connect(directory, &runtime);
  PyEval_RestoreThread(thread);
  if (result < 0) return raise_error(result);
  PyObject* found = PyUnicode_DecodeFSDefault(weir_runtime_directory(runtime));
  weir_disconnect(runtime);
  return found;
}

static PyMethodDef functions[] = {
    {"set_context", set_context, METH_VARARGS, NULL}, {"find_daemon", find_daemon, METH_VARARGS, NULL}, {0}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "weir._native", .m_size = -1, .m_methods = functions};

// The reference to `object` is never given up, so the pointer stays valid.
static PyObject* add(PyObject* module, const char* name, PyObject* object) {
  return object != NULL && PyObject_SetAttrString(module, name, object) == 0 ? object : NULL;
}

static PyObject* new_closed_error(void) {
  PyObject* bases = PyTuple_Pack(2, PyExc_OSError, PyExc_ValueError);
  if (bases == NULL) return NULL;
  PyObject* error =
      PyErr_NewExceptionWithDoc("weir.ClosedError", "A store or a file is used after close().", bases, NULL);
  Py_DECREF(bases);
  return error;
}

static bool add_types(PyObject* module) {
  closed_error = add(module, "ClosedError", new_closed_error());
  stack_type = closed_error != NULL ? add(module, "Stack", PyType_FromSpec(&stack_spec)) : NULL;
  PyObject* bases = stack_type != NULL ? PyTuple_Pack(1, stack_type) : NULL;
  const bool is_done = bases != NULL && add(module, "Keys", PyType_FromSpecWithBases(&keys_spec, bases)) != NULL &&
                       add(module, "Files", PyType_FromSpecWithBases(&files_spec, bases)) != NULL;
  Py_XDECREF(bases);
  return is_done;
}

PyMODINIT_FUNC PyInit__native(void) {
  PyObject* module = PyModule_Create(&definition);
  if (module == NULL) return NULL;
  if (!add_types(module) || PyModule_AddStringConstant(module, "version", WEIR_VERSION) != 0) {
    Py_DECREF(module);
    return NULL;
  }
  // Later than Python's atexit, whose handlers may still use a store, or wait for workers that do.
  Py_AtExit(close_remaining_stacks);
  return module;
}
