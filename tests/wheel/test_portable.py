"""`platform` on the default base, judged by auditwheel and by the real libraries of an old system."""

import platform
import subprocess
import sys

import pytest

from tests.support.projects import IMAGE
from tests.support.users import as_user

pytestmark = pytest.mark.slow

CONFIG = f"""
{IMAGE}
[targets.cpu]
platform = "manylinux_2_28"
[steps.helper]
inputs = ["helper.c"]
run = 'mkdir "$PIPELINE_OUT/lib"; cc -shared -fPIC -fopenmp helper.c -o "$PIPELINE_OUT/lib/libhelper.so"'
[steps.build]
kind = "wheel"
needs = ["helper"]
local-version = "cpu"
split-debug = true
[steps.check]
kind = "check"
needs = ["build"]
assertions = ["import modern; assert modern.describe() == 'a/c 0x2a 2 caught 2'"]
"""
FILES = {
    "helper.c": "int threads(void) { int n = 0;\n#pragma omp parallel num_threads(2) reduction(+:n)\nn++;\nreturn n; }",
    "setup.py": """
        import os
        from setuptools import Extension, setup
        folders = [os.environ["PIPELINE_STEP_HELPER"] + "/lib"]
        keys = {"libraries": ["helper"], "library_dirs": folders, "runtime_library_dirs": folders}
        modern = Extension("modern", ["modern.cpp"], extra_compile_args=["-std=c++20", "-O0"], **keys)
        setup(name="modern", version="1", ext_modules=[modern])
    """,
    "modern.cpp": """
        #include <Python.h>
        #include <condition_variable>
        #include <filesystem>
        #include <format>
        #include <sstream>
        #include <thread>
        extern "C" int threads();

        extern "C" const char *describe() {
          std::stringstream text;
          text << std::filesystem::path("a/b/../c").lexically_normal().string() << std::format(" {:#x} ", 42);
          std::mutex mutex;
          std::condition_variable ready;
          auto number = std::make_shared<int>(0);
          std::unique_lock lock(mutex);
          std::jthread other([&] { std::lock_guard held(mutex); *number = 2; ready.notify_one(); });
          ready.wait(lock, [&] { return *number; });
          try { (void)std::filesystem::file_size("/absent"); }
          catch (std::system_error &) { text << *number << " caught "; }
          text << threads();
          return strdup(text.str().c_str());
        }
        static PyMethodDef methods[] = {
          {"describe", [](PyObject *, PyObject *) { return PyUnicode_FromString(describe()); }, METH_NOARGS}, {}};
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "modern", nullptr, -1, methods};
        PyMODINIT_FUNC PyInit_modern() { return PyModule_Create(&module); }
    """,
    "load.c": """
        #include <dlfcn.h>
        #include <gnu/libc-version.h>
        #include <stdio.h>
        void PyModule_Create2(void) {}
        void PyUnicode_FromString(void) {}
        int main(int count, char **paths) {
          void *library = dlopen(paths[1], RTLD_NOW);
          if (!library) return puts(dlerror());
          printf("glibc %s says %s\\n", gnu_get_libc_version(), ((char *(*)(void))dlsym(library, "describe"))());
        }
    """,
}
OLD_SYSTEM = """
[steps.old]
needs = ["build"]
network = true
run = '''
/usr/local/lib/pipeline/install-conda /tmp/old 'libstdcxx-ng 8.5.*' 'libgcc-ng 8.5.*'
python -m zipfile -e "$PIPELINE_STEP_BUILD"/*.whl site
cc -rdynamic load.c -ldl -o load
glibc=$(cc -print-sysroot)/lib64
$glibc/ld-linux*.so.? --inhibit-cache --library-path /tmp/old/lib:$glibc ./load site/modern.*.so
'''
"""


def test_a_cxx20_wheel_runs_on_glibc_2_28_and_is_the_same_for_another_user(project, engine):
    ran = project.configure(CONFIG + OLD_SYSTEM, FILES).run("check-cpu", "old-cpu")
    (wheel,) = project.out("build").glob("*.whl")
    tag = f"manylinux_2_28_{platform.machine()}"
    assert wheel.name == f"modern-1+cpu-cp311-cp311-{tag}.whl"
    assert "bundled: libgomp" in ran.output
    assert "glibc 2.28 says a/c 0x2a 2 caught 2" in ran.output
    checks = {check["name"]: check["status"] for check in ran.step("check-cpu")["findings"]["checks"]}
    assert [checks[name] for name in ("platform-tag", "rpath", "dependencies")] == ["passed"] * 3
    shown = " ".join(subprocess.check_output([sys.executable, "-m", "auditwheel", "show", wheel], text=True).split())
    assert int(shown.partition('following platform tag: "manylinux_2_')[2][:2]) <= 28

    with as_user(4321, engine) as other:
        other.configure(CONFIG, FILES).run("build-cpu", umask=0o077)
        for name in (wheel.name, *(f"debug/{path.name}" for path in (project.out("build") / "debug").iterdir())):
            assert (other.out("build") / name).read_bytes() == (project.out("build") / name).read_bytes()
