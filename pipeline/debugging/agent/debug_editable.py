"""Calls the editable hooks (PEP 660) of a build backend. It takes the arguments of wheel_hooks.py.

`requires` writes what the package needs as JSON. `build` builds it, and installs it into the running Python.
"""

from __future__ import annotations

import importlib
import json
import os
import subprocess
import sys
import tempfile
from email.parser import HeaderParser
from pathlib import Path
from typing import Any

hooks: Any = importlib.import_module("wheel_hooks")


def keep_objects(settings: dict[str, Any], scratch: Path) -> None:
    hooks.BUILD.mkdir(parents=True, exist_ok=True)
    users_own = "DIST_EXTRA_CONFIG" in os.environ
    hooks.point_tools_at_build_folder(settings, scratch)
    if not users_own:  # For an editable build setuptools ignores [build], and would compile in a temporary folder.
        with open(os.environ["DIST_EXTRA_CONFIG"], "a", encoding="utf-8") as config:
            config.write(f"[build_ext]\nbuild_temp = {hooks.BUILD / 'setuptools'}\n")
    if "mesonpy" in sys.modules and "builddir" not in settings:
        settings.setdefault("build-dir", str(hooks.BUILD / "meson"))


def ask_for_debug_information(settings: dict[str, Any]) -> None:
    """What the step sets wins. setuptools has -g from Python's own flags."""
    if not any(key.endswith(("cmake.build-type", "install.strip")) for key in settings):
        os.environ.setdefault("SKBUILD_CMAKE_BUILD_TYPE", "RelWithDebInfo")
        os.environ.setdefault("SKBUILD_INSTALL_STRIP", "false")
    if "mesonpy" in sys.modules:
        given = settings.get("setup-args", [])
        settings["setup-args"] = ["-Ddebug=true", *([given] if isinstance(given, str) else given)]


def needs(backend: Any, settings: dict[str, Any] | None, folder: str) -> dict[str, object]:
    requires: Any = getattr(backend, "get_requires_for_build_editable", lambda settings: [])
    found: dict[str, object] = {"to_build": list(requires(settings))}
    if hasattr(backend, "prepare_metadata_for_build_wheel"):
        file = Path(folder, backend.prepare_metadata_for_build_wheel(folder, settings), "METADATA")
        metadata = HeaderParser().parsestr(file.read_text(encoding="utf-8"))
        found.update(name=metadata["Name"], to_run=metadata.get_all("Requires-Dist", []))
    return found


def main() -> None:
    arguments = hooks.parse_arguments()
    sys.argv[1:], sys.path[:] = [], [path for path in sys.path if Path(path).resolve() != hooks.HERE]
    settings = hooks.config_settings(arguments.setting)
    with tempfile.TemporaryDirectory() as folder:
        hooks.watch_questions(arguments, Path(folder, "asked-for-gpu"))
        backend = hooks.load_backend(arguments.backend, arguments.backend_path)
        if not hasattr(backend, "build_editable"):
            sys.exit(f"error: the build backend {arguments.backend} cannot make an editable build (PEP 660)")
        keep_objects(settings, Path(folder))
        ask_for_debug_information(settings)
        if arguments.hook == "requires":
            arguments.answer.write_text(json.dumps(needs(backend, settings or None, folder)))
            return
        wheel = os.path.join(folder, backend.build_editable(folder, settings or None))
        options = ["--quiet", "--no-index", "--no-deps", "--force-reinstall", "--root-user-action=ignore"]
        if subprocess.call([sys.executable, "-m", "pip", "install", *options, wheel], cwd=folder):
            sys.exit(1)
        print(f"installed {os.path.basename(wheel)}")


if __name__ == "__main__":
    main()
