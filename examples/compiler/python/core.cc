#include <Python.h>
#include <loom/compile.h>

static PyObject* lower(PyObject*, PyObject* layer) {
  const char* name = PyUnicode_AsUTF8(layer);
  return name ? Py_BuildValue("s", loom::lower(name)) : nullptr;
}

static PyMethodDef methods[] = {{"lower", lower, METH_O, "Names the function that computes a layer."}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_core", nullptr, 0, methods};

PyMODINIT_FUNC PyInit__core() { return PyModuleDef_Init(&module); }
