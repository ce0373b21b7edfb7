#include <Python.h>

#include "generated/devices.h"

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C"};

PyMODINIT_FUNC PyInit__C(void) {
  PyObject* module = PyModule_Create(&definition);
  if (module && PyModule_AddIntMacro(module, DEVICE_CPU) < 0) Py_CLEAR(module);
  return module;
}
