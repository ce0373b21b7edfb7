"""The `sitecustomize` of every Python process under a test step, the tests' own subprocesses included.

It has the installed wheels win over the source tree, however that gets onto `sys.path`, starts coverage, and
watches for hangs and for crashes in native code.
"""

from __future__ import annotations

import os
import sys


def start_coverage() -> None:
    """Use the image's coverage.py if it has one, or else the host's copy."""
    sys.path.append(os.environ["PIPELINE_HOST_COVERAGE"])
    try:
        import coverage
    except (ImportError, SyntaxError):  # The host's copy is too new for this Python. testing_coverage.py reports it.
        open(os.path.join(os.environ["PIPELINE_COVERAGE_DATA"], "python-failed"), "w").close()
    else:
        coverage.process_startup()


def watch_for_native_crashes() -> None:
    """`_ctypes` loads in a tenth of the time of `ctypes`, and every Python process pays for this."""
    try:
        ffi = __import__("_ctypes")
        library = ffi.dlopen(os.path.join(os.path.dirname(__file__), "nox_pipeline_crash.so"))
        # The library takes the signal over, and calls this handler with a file in the place of standard error.
        __import__("faulthandler").register(__import__("_signal").SIGRTMAX - 3, file=2)
        ffi.call_function(ffi.dlsym(library, "nox_pipeline_watch"), ())
    except (ImportError, AttributeError, OSError):  # This is not CPython, or there was no compiler for the library.
        return


def run_hidden_sitecustomize() -> None:
    from importlib.machinery import PathFinder

    spec = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if entry != os.path.dirname(__file__)])
    if spec is not None and spec.origin is not None:
        with open(spec.origin, "rb") as file:
            exec(compile(file.read(), spec.origin, "exec"), {"__name__": "sitecustomize", "__file__": spec.origin})


if __name__ == "sitecustomize":
    __import__("nox_pipeline_imports").InstalledFirst().install()
    __import__("nox_pipeline_unbuilt").install()
    if "PIPELINE_HOST_COVERAGE" in os.environ:
        start_coverage()
    if "PIPELINE_CRASH_FOLDER" in os.environ:
        watch_for_native_crashes()
    run_hidden_sitecustomize()
