"""A small extension module, for each build backend."""

from tests.wheel.test_backends import BACKENDS, SOURCES

CONFIG = """
[steps.build]
kind = "wheel"
inputs = ["*.c", "*.h", "*.toml", "{}"]
[steps.test]
kind = "pytest"
install = ["build"]
extras = ["test"]
args = ["tests"]
env.WANTED = "2"
"""
TESTS = """
    import os, answer, six
    def test_answer(): assert answer.get() == int(os.environ["WANTED"])
    def test_other(): assert False
"""
_SETUP = 'from setuptools import Extension, setup\nsetup(ext_modules=[Extension("answer", ["module.c", "value.c"])])\n'


def configure(project, backend):
    files = SOURCES | BACKENDS[backend] | {"tests/test_a.py": TESTS}
    files |= {"setup.py": _SETUP} if backend == "setuptools" else {}
    files["pyproject.toml"] += 'optional-dependencies = { test = ["six"] }\n'
    (script,) = BACKENDS[backend].keys() - {"pyproject.toml"}
    return project.configure(CONFIG.format(script), files)
