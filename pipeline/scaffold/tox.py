"""tox's test environment, as `tox config` reports it."""

import json
import re
import site
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline.scaffold.files import Files, strings, table
from pipeline.scaffold.notes import Notes
from pipeline.scaffold.package import Package

_KEYS = ("deps", "extras", "dependency_groups", "set_env", "commands", "change_dir")
_SET_BY_TOX = re.compile(r"(PIP|TOX|COVERAGE)_\w+|VIRTUAL_ENV|PYTHONIOENCODING")
_PYTHON_FACTOR = re.compile(r"(?:py3\.?|3\.)(\d+)")


@dataclass(frozen=True)
class Tox:
    deps: list[str] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    script: str = ""


def read_tox(package: Package, notes: Notes) -> Tox:
    if not (environments := _ask_tox(package.files, "ALL", notes)):
        return Tox()
    pythons = {name: [f"3.{minor}" for minor in _PYTHON_FACTOR.findall(name)] for name in environments}
    if others := sorted({python for found in pythons.values() for python in found} - {package.python}):
        advice = f"the targets have Python {package.python}. For others, set a target's `matrix.python`"
        notes.add("tox's envlist", ", ".join(others), advice)
    names = [name for name in environments if name in ("test", "tests") or pythons[name] == [package.python]]
    chosen = next((environments[name] for name in names if "test" in str(environments[name]["commands"])), None)
    default = f"py{package.python.replace('.', '')}"
    chosen = chosen or table(_ask_tox(package.files, default, notes), default)
    for key in _KEYS:
        if error := table(chosen, key).get("error"):
            notes.add(f"tox's {key}", error, "tox cannot read it")
            del chosen[key]
    env, scripts = {}, b"".join(map(package.files.source, package.scripts))
    for name, value in chosen.get("set_env", {}).items():
        if _SET_BY_TOX.fullmatch(name):
            continue
        if ".tox" in value or not value.strip("*") or not name.isidentifier():  # It shows a secret as stars.
            notes.add("tox's setenv", f"{name}={value}", "only tox knows its value")
            continue
        env[name] = value
        if re.search("FLAGS$|^(CC|CXX)$|^CMAKE_", name) or name.encode() in scripts:
            notes.add(
                "tox's setenv", f"{name}={value}", "tox also compiles with it. To do so, add it to the build's `env`"
            )
    deps, extras, groups = (strings(chosen.get(key)) for key in _KEYS[:3])
    commands = [command.lstrip("-! ") for command in strings(chosen.get("commands"))]
    return Tox(deps, extras, groups, env, "\n".join([f"cd {chosen.get('change_dir', '.')}", *commands]))


def _ask_tox(files: Files, environments: str, notes: Notes) -> dict[str, Any]:
    """tox gets a copy of its settings and none of the host's variables: no toxfile.py runs, and no secret is read."""
    places = {"tox.ini": b"[testenv" in files.source("tox.ini"), "setup.cfg": "tox:tox" in files.setup_cfg}
    places |= {"pyproject.toml": bool(table(files.pyproject, "tool", "tox")), "tox.toml": True}
    if not (name := next((name for name, has_tox in places.items() if has_tox and files.has(name)), None)):
        return {}
    text = re.sub(rb"\{env_?python\}", b"python", files.source(name))  # The host may lack that Python.
    text = re.sub(rb"(?m)^(requires|min_?version|pass_?env)(?=\s*=)", rb"unused_\1", text)  # tox would install those.
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch).resolve()).joinpath(name).write_bytes(text.removeprefix(b"\xef\xbb\xbf"))
        command = [sys.executable, "-m", "tox", "config", "-qq", "-c", name, "--no-provision", "--hashseed=notset"]
        command += ["--format=json", "-o", "answer", "-e", environments, "-k", *_KEYS]
        env = {"HOME": str(folder / ".tox"), "PYTHONUSERBASE": site.getuserbase(), "PYTHONUTF8": "1"}
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        if (folder / "answer").exists():
            return table(json.loads((folder / "answer").read_text().replace(str(folder), ".")), "env")
    notes.add(name, (done.stdout + done.stderr).strip().rpartition("\n")[2], "tox cannot read the file")
    return {}
