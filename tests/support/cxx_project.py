"""A C++20 extension that scikit-build-core builds: a library that knows nothing of Python, and a module on top."""

MODULE = """
#include <Python.h>
#include <filesystem>
#include <format>
int unit0(int);
static PyObject *describe(PyObject *, PyObject *) {
  auto path = std::filesystem::path("a/b/../c").lexically_normal().string();
  return PyUnicode_FromString(std::format("{} {}", path, unit0(3)).c_str());
}
static PyMethodDef methods[] = {{"describe", describe, METH_NOARGS}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "wordcount", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_wordcount() { return PyModule_Create(&module); }
"""


def unit(number, salt=0):
    return f"""
        #include <algorithm>
        #include <map>
        #include <sstream>
        #include <string>
        #include <vector>
        int salt{number} = {salt};
        int unit{number}(int count) {{
          std::map<std::string, std::vector<int>> seen;
          for (int n = 0; n < count; n++) {{
            std::ostringstream word;
            word << "word" << n;
            seen[word.str()].push_back(n);
          }}
          for (auto &[word, places] : seen) std::ranges::sort(places);
          return seen.size();
        }}
    """


def files(units):
    return {
        "pyproject.toml": """
            [build-system]
            requires = ["scikit-build-core"]
            build-backend = "scikit_build_core.build"
            [project]
            name = "wordcount"
            version = "1.0"
            readme = "README.md"
        """,
        "README.md": "Counts words.\n",
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.20)
            project(wordcount CXX)
            set(CMAKE_CXX_STANDARD 20)
            set(CMAKE_POSITION_INDEPENDENT_CODE ON)
            find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
            file(GLOB units src/unit*.cpp)
            add_library(core OBJECT ${units})
            python_add_library(wordcount MODULE WITH_SOABI src/module.cpp)
            target_link_libraries(wordcount PRIVATE core)
            install(TARGETS wordcount DESTINATION .)
        """,
        "src/module.cpp": MODULE,
        **{f"src/unit{number}.cpp": unit(number) for number in range(units)},
        "tests/test_it.py": "import wordcount\ndef test_describe():\n    assert wordcount.describe() == 'a/c 3'\n",
    }
