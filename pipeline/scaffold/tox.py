"""tox's test environment, from tox.ini, setup.cfg, tox.toml or pyproject.toml."""

import re
from dataclasses import dataclass

from pipeline.scaffold.files import strings, table
from pipeline.scaffold.notes import Notes
from pipeline.scaffold.package import Package

_CONDITION = re.compile(r"([\w{}.!,\s-]+):(?:\s+|$)(.*)")
_REFERENCE = re.compile(r"\{\[([^]]+)\]([\w-]+)\}")
_ROOT = re.compile(r"\{(toxinidir|tox_root)\}")


@dataclass(frozen=True)
class Tox:
    deps: list[str]
    extras: list[str]
    groups: list[str]
    env: dict[str, str]


def read_tox(package: Package, notes: Notes) -> Tox:
    files = package.files
    sections = files.ini("tox.ini") if files.has("tox.ini") else files.setup_cfg
    native = table(files.toml("tox.toml") or table(files.pyproject, "tool", "tox"), "env_run_base")
    short = package.python.replace(".", "")
    factors = {"py", "py3", f"py{short}", f"py{package.python}", package.python, "cpython", "linux", "test", "tests"}

    def setting(section: str, key: str, within: tuple[str, ...] = ()) -> list[str]:
        found = []
        for line in strings(table(sections, section).get(key, "").replace("\\\n", " ")):
            if condition := _CONDITION.fullmatch(line):
                line = condition[2] if _holds(condition[1], factors) else ""
            if (reference := _REFERENCE.fullmatch(line)) and line not in within:
                found += setting(reference[1], reference[2], (*within, line))
            elif line:
                found.append(line)
        return found

    def values(*keys: str) -> list[str]:
        names = ("testenv:test", "testenv:tests", "testenv")
        found = next((lines for name in names for key in keys if (lines := setting(name, key))), [])
        return found or strings(native.get(keys[0]))

    env = {}
    for line in values("set_env", "setenv"):
        name, _, value = (part.strip() for part in line.partition("="))
        if name.isidentifier() and not re.search(r"[{}]", value) and not name.startswith(("PIP_", "COVERAGE_")):
            env[name] = value
        elif name == "PYTHONPATH" and not re.search(r"[{}]", _ROOT.sub("", value)):
            env[name] = _ROOT.sub(".", value)
        else:
            notes.add("tox's setenv", line, "it has a meaning only under tox")
    return Tox(
        deps=[_ROOT.sub(".", line).replace("{/}", "/") for line in values("deps")],
        extras=re.findall(r"[\w.-]+", " ".join(values("extras"))),
        groups=re.findall(r"[\w.-]+", " ".join(values("dependency_groups"))),
        env=env,
    )


def _holds(condition: str, factors: set[str]) -> bool:
    """tox's factor conditions: `py{310,311}-!lint, docs`."""
    if braces := re.search(r"\{([^{}]*)\}", condition):
        return any(_holds(condition.replace(braces[0], choice.strip(), 1), factors) for choice in braces[1].split(","))
    return any(
        all((factor.lstrip("!") in factors) != factor.startswith("!") for factor in choice.strip().split("-"))
        for choice in condition.split(",")
    )
