"""Downloads the dependencies of built wheels into a folder, and installs the wheels and dependencies offline."""

from __future__ import annotations

import importlib
import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

from . import from_image, layered_venv
from .pins import canonical, read_pins

_PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-input"]


def _name(wheel: str) -> str:
    return canonical(os.path.basename(wheel).split("-")[0])


def _write(path: str, lines: list[str]) -> str:
    Path(path).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def list_tags(spec: dict[str, Any]) -> None:
    """Write the wheel tags that this Python accepts to out/tags.txt, in pip's order of preference."""
    tags = importlib.import_module("pip._vendor.packaging.tags")
    _write("out/tags.txt", [str(tag) for tag in tags.sys_tags()])


def resolve(spec: dict[str, Any]) -> None:
    """Download the wheels' dependencies to out/. Unless `isolated`, skip those that the image already has."""
    built = {_name(wheel) for wheel in spec["wheels"]}
    extras = f"[{','.join(spec['extras'])}]" if spec["extras"] else ""
    command = [*_PIP, "install", "--progress-bar=off", "--dry-run", "--report", "scratch/report.json"]
    command += [*(os.path.abspath(wheel) + extras for wheel in spec["wheels"]), *spec["requirements"]]
    locked = {re.split("[= ]", line)[0]: line for line in spec["locked"] or ()}
    preferred = {name: line.split(" --hash")[0] for name, line in locked.items()}
    # An extension runs only with the PyTorch that it was compiled against, and no index need have 2.9.0+cu130.
    image = {canonical(found.metadata["Name"] or ""): found.version for found in metadata.distributions()}
    local = {name for name, version in image.items() if "+" in version}
    afresh = []  # Without it, pip leaves out what the image has, and `install` links that.
    if spec["isolated"] and local:
        preferred = {name: line for name, line in preferred.items() if name not in local}
    elif spec["isolated"] and not spec["from_image"]:
        afresh = ["--ignore-installed"]
        preferred = {**{name: f"{name}=={version}" for name, version in image.items() if name}, **preferred}
    constraints = _write("scratch/constraints.txt", [line for name, line in preferred.items() if name not in built])
    if subprocess.call([*command, *afresh, "--constraint", constraints]):
        print("pip failed with the versions in the image and the lock file. Trying again without them.", flush=True)
        subprocess.check_call(command)
    pins = {name: line for name, line in read_pins("scratch/report.json").items() if name not in built}
    lines = sorted(
        locked[name] if preferred.get(name) == line.split(" --hash")[0] and name in locked else line
        for name, line in pins.items()
    )
    _write("out/pins.txt", lines)
    for hashed in (True, False):  # pip takes hashes for all of its requirements or for none.
        if part := [line for line in lines if ("--hash" in line) == hashed]:
            fetch = ["wheel", "--no-deps", "--progress-bar=off", "--wheel-dir=out"]
            subprocess.check_call([*_PIP, *fetch, "-r", _write("scratch/part.txt", part)])


def install(spec: dict[str, Any]) -> None:
    folder = Path(spec["folder"]).absolute()
    layered_venv.create(folder, layered=not spec["isolated"])
    pip = [*_PIP, "--python", str(folder / "bin/python")]
    options = ["--quiet", "--no-index", "--no-deps", "--ignore-installed", "--no-compile", "--root-user-action=ignore"]
    subprocess.check_call([*pip, "install", *options, *map(os.path.abspath, spec["wheels"])])
    print("installed", *map(os.path.basename, spec["wheels"]), flush=True)
    if spec["isolated"]:
        site = next(folder.glob("lib/python*/site-packages"))
        from_image.link(site, spec["from_image"], spec.get("extras", ()))
    if not spec["check"]:
        return
    # Report only the complaints of `pip check` that mention these wheels. The others are the image's.
    names = {_name(wheel) for wheel in spec["wheels"]}
    checked = subprocess.run([*pip, "check"], stdout=subprocess.PIPE, text=True)
    complaints = checked.stdout.splitlines() if checked.returncode else []
    if ours := [line for line in complaints if names & set(map(canonical, re.findall(r"\w[\w.-]*\w", line)))]:
        sys.exit("error: pip check failed: " + " ".join(ours))
    if checked.returncode and not complaints:
        sys.exit("error: pip check did not run")
