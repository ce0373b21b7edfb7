"""Runs Python probes one after another in one interpreter, and answers after each: `binary_worker.py WORK ANSWERS`."""

from __future__ import annotations

import ast
import importlib
import importlib.machinery
import json
import os
import platform
import runpy
import shutil
import site
import struct
import subprocess
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, Dict

Probe = Dict[str, Any]

HERE = Path(__file__).resolve().parent
_ENVIRONMENT = dict(os.environ)
"""The variables as they were before a package could change them."""
_SWAPPED = 77
"""The exit code with which `library_swap.py` reports success."""


def run_import(probe: Probe, modules: list[str]) -> dict[str, Any]:
    importlib.import_module(probe["text"])
    return {}


def run_extension(probe: Probe, modules: list[str]) -> dict[str, Any]:
    """A module that imports an optional package, or has no entry point, is only opened with the dynamic loader."""
    import ctypes

    name, (how, *suppliers) = probe["text"], probe["arguments"]
    for supplier in suppliers:
        with suppress(ImportError):
            importlib.import_module(supplier)
    stems = [Path(folder, *name.split("."), *last) for folder in sys.path for last in ((), ("__init__",))]
    files = (f"{stem}{suffix}" for stem in stems for suffix in importlib.machinery.EXTENSION_SUFFIXES)
    file = next(filter(os.path.isfile, files), None)
    if file is None:
        raise ImportError("it has no file that this Python would import")
    package, opened = name.rpartition(".")[0], []
    sys.addaudithook(lambda event, arguments: opened.append(arguments[0]) if event == "ctypes.dlopen" else None)
    try:
        if how == "import" or package:
            importlib.import_module(name if how == "import" else package)
    except ModuleNotFoundError as error:
        if (error.name or name).partition(".")[0] == name.partition(".")[0]:
            raise
    clashes = how == "open" and opened and _crashes_on_opening(file)
    if clashes and (replaced := _find_other_build(file, package, suppliers, opened)):
        return {"detail": f"{name} was loaded in place of {Path(replaced).name}, because loading both crashes"}
    ctypes.CDLL(file, os.RTLD_NOW)
    return {}


def _crashes_on_opening(file: str) -> bool:
    """Opens a library in a copy of this process."""
    import ctypes

    if (child := os.fork()) == 0:
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            ctypes.CDLL(file, os.RTLD_NOW)
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


def _find_other_build(file: str, package: str, suppliers: list[str], opened: list[Any]) -> str | None:
    """The library of the package, among those that it opened, in whose place `file` works."""
    from difflib import SequenceMatcher

    file = os.path.realpath(file)
    request = {"path": sys.path, "suppliers": suppliers, "package": package, "replacement": file}
    top = sys.modules.get(package.partition(".")[0])
    folders = tuple(os.path.realpath(folder) + os.sep for folder in getattr(top, "__path__", ()))
    paths = sorted({os.path.realpath(os.fsdecode(name)) for name in opened if name is not None})
    # Each try starts an interpreter, so the most similar name comes first.
    for path in sorted(paths, key=lambda path: -SequenceMatcher(None, path, file, False).ratio()):
        if path.startswith(folders):
            argv = [
                sys.executable,
                "-I",
                "-B",
                str(HERE / "library_swap.py"),
                json.dumps({**request, "replaced": path}),
            ]
            if subprocess.run(argv, env=_ENVIRONMENT, capture_output=True, check=False).returncode == _SWAPPED:
                return path
    return None


def run_entry_point(probe: Probe, modules: list[str]) -> dict[str, Any]:
    """A command must work with the wheel's own requirements. A plug-in may count on the program that loads it."""
    from importlib.metadata import EntryPoint

    group, value, *optional = probe["arguments"]
    is_command, sys.argv = group in ("console_scripts", "gui_scripts"), [probe["text"].partition(" = ")[0]]
    if not (parts := EntryPoint.pattern.match(value)):
        assert not is_command, "it names no function"
        return {"detail": "it names no Python object"}
    try:
        if parts["attr"] and not is_command:  # As in pandas, it may name a submodule that its host imports first.
            _import_if_found(f"{parts['module']}.{parts['attr']}")
        loaded = EntryPoint(sys.argv[0], value, group).load()
    except ImportError as error:
        own = parts["module"].partition(".")[0]
        missing = _missing_package(error)
        is_of_an_extra = missing and any(missing.lower().replace("_", "-") in name for name in optional)
        if missing and (missing != own or is_of_an_extra) and (not is_command or parts["extras"] or is_of_an_extra):
            return {"detail": f"it needs {missing}, which is not installed"}
        raise
    assert callable(loaded) or not is_command, "it cannot be called"
    return {}


def _import_if_found(module: str) -> None:
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise


def _missing_package(error: BaseException | None) -> str | None:
    """The top-level package for whose lack an import failed, also where it was reported in other words."""
    while error and not (isinstance(error, ModuleNotFoundError) and error.name):
        error = error.__cause__ or error.__context__
    return error.name if isinstance(error, ModuleNotFoundError) and "." not in (error.name or "") else None


def float_mode() -> dict[str, object]:
    """Results that show the mode, each under the words for what a change of it does."""
    tiny, one, small = sys.float_info.min, float(1), sys.float_info.epsilon
    mode: dict[str, object] = {
        "flush tiny numbers to zero. Link without -ffast-math and -Ofast": struct.pack("d", tiny / 2 * one),
        "round in another direction": (one + small / 4, one + small * 0.75, -one - small * 0.75),
    }
    if platform.machine() in ("x86_64", "i686"):
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            ctypes.CDLL(None).fegetenv(environment := ctypes.create_string_buffer(64))
            mode["compute `long double` with another precision. Link without -mpc32 and -mpc64"] = (
                environment.raw[1] & 3
            )
    return mode


def run_assertion(probe: Probe, modules: list[str]) -> dict[str, Any]:
    """If the code ends in an expression, that must be true. A call may also return None, as `assert_close` does."""
    tree = ast.parse(probe["text"].strip(), "<assertion>")
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    scope = {name.partition(".")[0]: __import__(name) for name in modules if name.partition(".")[0] in used}
    assert tree.body, "it holds no code"
    last = tree.body.pop() if isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, "<assertion>", "exec"), scope)
    if isinstance(last, ast.Expr):
        value = eval(compile(ast.Expression(last.value), "<assertion>", "eval"), scope)
        assert value or (value is None and isinstance(last.value, ast.Call)), f"it is {value!r}"
    return {}


def run_script(probe: Probe, modules: list[str]) -> dict[str, Any]:
    script = Path(os.environ["PIPELINE_SRC"], probe["text"])
    sys.argv = [str(script)]
    sys.path.append(str(script.parent))  # Last, so that nothing beside the script stands in for the package.
    runpy.run_path(str(script), run_name="__main__")
    return {}


def run_function(probe: Probe, modules: list[str]) -> dict[str, Any]:
    file, _, name = probe["text"].partition(":")
    return {"detail": runpy.run_path(str(HERE / file))[name](*probe["arguments"])}


def run_locate(probe: Probe, modules: list[str]) -> dict[str, Any]:
    """Where the installed distributions keep the files of these names."""
    from importlib.metadata import distributions

    root = os.path.realpath(os.environ["PIPELINE_ROOT"])
    files = (file for found in distributions() for file in found.files or () if file.name in probe["arguments"])
    paths = {file.name: os.path.realpath(file.locate()) for file in files}
    if probe["text"] == "readable":  # The host cannot open a file that `from-image` linked to.
        copies = Path(root, "scratch", "probes", "libraries")
        copies.mkdir(exist_ok=True)
        for name, path in paths.items():
            if not path.startswith(root + os.sep):
                paths[name] = str(shutil.copyfile(path, copies / name))
    return {"files": {name: os.path.relpath(path, root) for name, path in paths.items()}}


KINDS = {
    "import": run_import,
    "extension": run_extension,
    "entry-point": run_entry_point,
    "assertion": run_assertion,
    "script": run_script,
    "function": run_function,
    "locate": run_locate,
}


def answer(probe: Probe, modules: list[str]) -> dict[str, Any]:
    try:
        return {"ok": True, **KINDS[probe["kind"]](probe, modules)}
    except SystemExit as stop:
        ok = stop.code in (0, None) and probe["kind"] in ("assertion", "script")
        return {"ok": ok, "detail": "" if ok else f"it called exit({stop.code!r})"}
    except BaseException as error:
        message = "".join(traceback.format_exception_only(type(error), error)).strip()[-2000:]
        frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(("<", str(HERE)))]
        place = [f"at {f.filename}:{f.lineno}: {f.line}" for f in frames[-1:] if "importlib" not in f.filename]
        return {"ok": False, "detail": "\n".join([message, *place]).encode(errors="replace").decode()}


def main(work_file: str, answers_file: str) -> None:
    work = json.loads(Path(work_file).read_text("utf-8"))
    for folder in work["site"]:
        sys.path.insert(0, folder)
        site.addsitedir(folder)
    start, environment, worker = os.getcwd(), dict(os.environ), os.getpid()
    for probe in work["probes"]:
        before = float_mode()
        found = answer(probe, work["modules"])
        found["float_mode"] = next((change for change, value in float_mode().items() if value != before[change]), "")
        if os.getpid() != worker:  # The probe forked, and this is its child.
            os._exit(0 if found["ok"] else 1)
        with open(answers_file, "a") as answers:
            answers.write(json.dumps({"id": probe["id"], **found}) + "\n")
        os.chdir(start)
        os.environ.clear()
        os.environ.update(environment)


if __name__ == "__main__":
    main(*sys.argv[1:])
