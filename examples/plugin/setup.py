"""The headers are those of the upstream checkout around this folder."""

from setuptools import Extension, setup

sources = ["csrc/module.cc", "csrc/graph.cc"]
setup(ext_modules=[Extension("slimarray_lazy._C", sources, include_dirs=["../include", "../third_party/saturate"])])
