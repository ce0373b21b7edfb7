"""Calls one hook of a PEP 517 build backend, in the package's folder, and writes its answer as JSON."""

from __future__ import annotations

import argparse
import functools
import importlib
import importlib.util
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ["PIPELINE_BUILD"], "backend")
"""Where the backend builds."""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("hook", choices=["requires", "build"])
    parser.add_argument("answer", type=Path)
    for flag in ("--backend", "--gpu-module", "--torch-attribute", "--compiler", "--toolkit"):
        parser.add_argument(flag, default="")
    for flag in ("--backend-path", "--setting"):
        parser.add_argument(flag, action="append", default=[])
    parser.add_argument("--assume-gpu", action="store_true")
    return parser.parse_args()


def check_torch(arguments: argparse.Namespace) -> dict[str, str | None]:
    """Returns the installed torch's version and toolkit. It reads them without the seconds that an import takes."""
    spec = importlib.util.find_spec("torch")
    if not (spec and spec.origin):
        return {}
    from importlib import metadata

    file = Path(spec.origin).with_name("version.py")
    facts = runpy.run_path(str(file)) if file.is_file() else {}
    version = next((found.version for found in metadata.distributions(name="torch")), facts.get("__version__"))
    built_for = facts.get(arguments.torch_attribute)
    toolkit = built_for and (arguments.toolkit or compiler_version(arguments.compiler))
    if built_for and toolkit and built_for.split(".")[0] != toolkit.split(".")[0]:
        release = ".".join(built_for.split(".")[:2])
        sys.exit(
            f"error: torch {version} was built for {arguments.torch_attribute.upper()} {built_for}, but the target's "
            f'toolkit is {toolkit}. Set toolkit = "{release}", or use a torch that was built for {toolkit}.'
        )
    return {"torch": version, "torch_toolkit": built_for}


def compiler_version(compiler: str) -> str | None:
    printed = subprocess.check_output([compiler, "--version"], text=True) if shutil.which(compiler) else ""
    found = re.search(r"(?:release|HIP version:) (\d+\.\d+)", printed)
    return found[1] if found else None


def watch_questions(arguments: argparse.Namespace, note: Path) -> None:
    """See wheel_site. It acts in this process, and in every Python that the build starts."""
    if arguments.gpu_module:
        os.environ["PIPELINE_GPU_QUESTION"] = json.dumps([arguments.gpu_module, arguments.assume_gpu, str(note)])
    folder = HERE / "wheel_site"
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    runpy.run_path(str(folder / "sitecustomize.py"), run_name="__main__")


def point_tools_at_build_folder(settings: dict[str, Any], scratch: Path) -> None:
    """Each backend has its own way to be told. What the user has set wins."""
    config = scratch / "setuptools.cfg"
    config.write_text(f"[build]\nbuild_temp = {str(BUILD / 'setuptools').replace('%', '%%')}\n", encoding="utf-8")
    os.environ.setdefault("DIST_EXTRA_CONFIG", str(config))
    os.environ.setdefault("CARGO_TARGET_DIR", str(BUILD / "cargo"))
    if not {"build-dir", "skbuild.build-dir"} & settings.keys():
        os.environ.setdefault("SKBUILD_BUILD_DIR", str(BUILD / "cmake"))
    # CMake finds a package such as torch or pybind11 in whichever of the stacked environments has it.
    sites = [path for path in sys.path if path.endswith("-packages")]
    os.environ["CMAKE_PREFIX_PATH"] = os.pathsep.join(filter(None, [os.environ.get("CMAKE_PREFIX_PATH"), *sites]))


def config_settings(pairs: list[str]) -> dict[str, Any]:
    """As pip passes them: a string, or a list where a key has several values."""
    values: dict[str, list[str]] = {}
    for pair in pairs:
        key, _, value = pair.partition("=")
        values.setdefault(key, []).append(value)
    return {key: found if found[1:] else found[0] for key, found in values.items()}


def load_backend(name: str, paths: list[str]) -> Any:
    sys.path[:0] = [os.path.abspath(path) for path in paths]
    module, _, attributes = name.partition(":")
    return functools.reduce(getattr, filter(None, attributes.split(".")), importlib.import_module(module))


def main() -> None:
    arguments = parse_arguments()
    sys.argv[1:], sys.path[:] = [], [path for path in sys.path if Path(path).resolve() != HERE]
    settings, note = config_settings(arguments.setting), arguments.answer.with_name("asked-for-gpu")
    answer: dict[str, Any] = check_torch(arguments)
    watch_questions(arguments, note)
    point_tools_at_build_folder(settings, arguments.answer.parent)
    backend = load_backend(arguments.backend, arguments.backend_path)
    if "mesonpy" in sys.modules and "builddir" not in settings:  # Also behind a project's own backend.
        settings.setdefault("build-dir", str(BUILD / "meson"))
    if "mesonpy" in sys.modules and (cross_file := os.environ.get("PIPELINE_MESON_CROSS_FILE")):
        given = settings.get("setup-args", [])
        settings["setup-args"] = [f"--cross-file={cross_file}", *([given] if isinstance(given, str) else given)]

    if arguments.hook == "requires":
        hook: Any = getattr(backend, "get_requires_for_build_wheel", lambda settings: [])
        answer["requirements"] = list(hook(settings or None))
    else:
        BUILD.mkdir(exist_ok=True)
        answer["wheel"] = backend.build_wheel(os.environ["PIPELINE_OUT"], settings or None)
    answer["asked_for_gpu"] = note.read_text(errors="replace") if note.exists() else None
    arguments.answer.write_text(json.dumps(answer))


if __name__ == "__main__":
    main()
