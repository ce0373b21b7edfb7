"""The tables of known.toml."""

import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

_DATA = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))

MODULES: dict[str, str] = {module: module.replace("_", "-") for module in _DATA["same-name"]} | _DATA["modules"]
PYTEST_PLUGINS: dict[str, dict[str, str]] = _DATA["pytest-plugins"]
DEBIAN_BY_HEADER: dict[str, str] = {row["header"]: name for name, row in _DATA["debian"].items() if "header" in row}
DEBIAN_BY_RPM: dict[str, str] = {row["rpm"]: name for name, row in _DATA["debian"].items()}


def is_not_for_tests(name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in _DATA["not-for-tests"])
