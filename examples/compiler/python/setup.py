import os

from setuptools import Extension, setup

root = os.environ["LOOM_ROOT"]
core = Extension("loom._core", ["core.cc"], include_dirs=[f"{root}/include"], extra_objects=[f"{root}/lib/libloom.a"])
setup(ext_modules=[core])
