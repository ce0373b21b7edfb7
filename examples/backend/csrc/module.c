#include <Python.h>

#include "generated/devices.h"

int scale(REAL* values, long count, REAL factor);

static PyObject* scale_list(PyObject* self, PyObject* args) {
  PyObject* list;
  double factor;
  if (!PyArg_ParseTuple(args, "O!d", &PyList_Type, &list, &factor)) return NULL;
  long count = PyList_GET_SIZE(list);
  REAL* values = malloc(count * sizeof(REAL));
  if (!values) return PyErr_NoMemory();
  for (long i = 0; i < count; ++i) values[i] = PyFloat_AsDouble(PyList_GET_ITEM(list, i));
  if (!PyErr_Occurred() && scale(values, count, factor)) PyErr_SetString(PyExc_RuntimeError, "the kernel failed");
  PyObject* result = PyErr_Occurred() ? NULL : PyList_New(count);
  for (long i = 0; result && i < count; ++i) PyList_SET_ITEM(result, i, PyFloat_FromDouble(values[i]));
  free(values);
  return result;
}

static PyMethodDef methods[] = {{"scale", scale_list, METH_VARARGS}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", NULL, -1, methods};

PyMODINIT_FUNC PyInit__C(void) {
  PyObject* module = PyModule_Create(&definition);
  if (module && PyModule_AddIntMacro(module, DEVICE_MUSA) < 0) Py_CLEAR(module);
  return module;
}
