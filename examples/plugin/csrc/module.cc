#include <Python.h>

#include "graph.h"

static PyObject* total(PyObject*, PyObject* values) {
  Graph graph;
  for (Py_ssize_t i = 0; i < PyList_Size(values); ++i) {
    graph.add(PyLong_AsLong(PyList_GetItem(values, i)));
    if (PyErr_Occurred()) return nullptr;
  }
  return PyLong_FromLong(graph.value());
}

static PyMethodDef methods[] = {{"total", total, METH_O, nullptr}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", nullptr, 0, methods};

PyMODINIT_FUNC PyInit__C() { return PyModuleDef_Init(&module); }
