"""Describes the exceptions that keep pytest from running its tests.

As a program, it is `python -m pytest` that also writes the exception of a failed start to the worker's file `failure`.
A plugin cannot do that: those that a project's `addopts` names are loaded before it.
Usage: python -m nox_pipeline_errors pytest ARGUMENT...
"""

from __future__ import annotations

import json
import os
import runpy
import sys
from typing import Any

_FOLDER = os.environ.get("PIPELINE_WORKER_FOLDER")
_SRC = os.environ.get("PIPELINE_SRC")


def describe(error: BaseException, place: str = "") -> dict[str, Any]:
    """Describe the original exception as the host's `Failure`. pytest wraps those that an import raises."""
    while error.__cause__ is not None and _is_from_pytest(error):
        if type(error).__name__ == "ConftestImportFailure":
            place = os.path.relpath(str(vars(error)["path"]), _SRC)
        error = error.__cause__
    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    return {"place": place, "type": type(error).__name__, "message": str(error), "missing": missing}


def _is_from_pytest(error: BaseException) -> bool:
    if type(error).__module__.partition(".")[0] in ("pytest", "_pytest"):
        return True
    return type(error) is ImportError and isinstance(error.__cause__, ImportError) and _has_pytests_raise(error)


def _has_pytests_raise(error: BaseException) -> bool:
    """Whether pytest raised this ImportError, which shows in it having the traceback of its cause."""
    last, inner = error.__traceback__, error.__cause__ and error.__cause__.__traceback__
    while last is not None and last is not inner:
        last = last.tb_next
    return last is not None


def record(error: BaseException) -> None:
    if _FOLDER:
        with open(os.path.join(_FOLDER, "failure"), "wb") as file:
            file.write(json.dumps(describe(error), ensure_ascii=False).encode(errors="replace"))


def main() -> None:
    del sys.argv[1]
    __import__("nox_pipeline_unbuilt").search_working_folder_last()
    try:
        import _pytest.config
    except ImportError as error:
        record(error)
        sys.exit(f"pytest cannot be imported: {error}")
    prepare = vars(_pytest.config)["_prepareconfig"]

    def watched(*arguments: object, **options: object) -> object:
        try:
            return prepare(*arguments, **options)
        except Exception as error:
            record(error)
            raise

    vars(_pytest.config)["_prepareconfig"] = watched
    runpy.run_module("pytest", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
