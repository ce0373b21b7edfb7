"""`[tool.cibuildwheel]`, as it applies to a manylinux build."""

import platform
import re
import shlex
from fnmatch import fnmatchcase
from typing import Any

from pipeline.scaffold.commands import Commands, read_commands
from pipeline.scaffold.files import strings, table
from pipeline.scaffold.notes import Notes
from pipeline.scaffold.package import Package

_COLOUR = re.compile(r"(^|_)(CLI)?COLORS?($|_)")
_CONTAINER_PATH = re.compile(r"(^|[\s:=;]|-[IL])/(project|host|opt)\b")
_IN_CONTAINER = "that path is in cibuildwheel's container"


class Cibuildwheel:
    def __init__(self, package: Package, notes: Notes) -> None:
        self._files, self._notes = package.files, notes
        general = table(self._files.pyproject, "tool", "cibuildwheel")
        general = table(self._files.toml("cibuildwheel.toml"), "tool", "cibuildwheel") or general
        self._settings = general | table(general, "linux")
        build = f"cp{package.python.replace('.', '')}-manylinux_{platform.machine()}"
        if not isinstance(overrides := general.get("overrides"), list):
            return
        for override in map(table, overrides):
            if any(_selects(pattern, build) for pattern in " ".join(strings(override.get("select"))).split()):
                for key, value in override.items():
                    self._settings[key] = _inherit(self._settings.get(key), value, table(override, "inherit").get(key))

    def words(self, key: str) -> list[str]:
        """A list, which may also be written as one string."""
        value = self._settings.get(key)
        return [_relative(word) for word in (self._split(key, value) if isinstance(value, str) else strings(value))]

    def test_requires(self) -> list[str]:
        return re.sub(r"(?m)^(-r|-c|--requirement)\n", r"\1 ", "\n".join(self.words("test-requires"))).splitlines()

    def test_command(self) -> str:
        return _relative(" && ".join(strings(self._settings.get("test-command"))))

    def commands(self, key: str) -> Commands:
        value = self._settings.get(key)
        lines = [value] if isinstance(value, str) else strings(value)
        return read_commands(f"cibuildwheel's {key}", list(map(_relative, lines)), self._files, self._notes)

    def environment(self, key: str = "environment") -> dict[str, str]:
        variables: dict[str, str] = {}
        for name, values in self._pairs(key).items():
            value = re.sub(r"\$\{?(\w+)\}?", lambda match: variables.get(match[1], match[0]), values[-1])
            if name.endswith("FLAGS"):  # `CFLAGS="$CFLAGS -g0"`: the image sets none.
                value = re.sub(rf"\$\{{?{re.escape(name)}\b\}}?", "", value).strip()
            if reason := _why_not(name, value):
                self._notes.add(f"cibuildwheel's {key}", f"{name}={values[-1]}", reason)
            elif not _COLOUR.search(name):
                variables[name] = value
        return variables

    def config_settings(self) -> dict[str, str | list[str]]:
        settings = {key: list(map(_relative, values)) for key, values in self._pairs("config-settings").items()}
        for key, values in settings.items():
            for value in list(filter(_CONTAINER_PATH.search, values)):
                self._notes.add("cibuildwheel's config-settings", f"{key}={value}", _IN_CONTAINER)
                values.remove(value)
        return {key: values[0] if len(values) == 1 else values for key, values in settings.items() if values}

    def _pairs(self, key: str) -> dict[str, list[str]]:
        """A table, which may also be written as `A=1 B="2 3"`."""
        pairs: dict[str, list[str]] = {}
        for name, value in table(self._settings, key).items():
            values = value if isinstance(value, list) else [value]
            pairs[name] = [str(item).lower() if isinstance(item, bool) else str(item) for item in values]
        for word in self.words(key):
            name, _, value = word.partition("=")
            pairs.setdefault(name, []).append(value)
        return {name: values for name, values in pairs.items() if values}

    def _split(self, key: str, text: str) -> list[str]:
        try:
            return shlex.split(text)
        except ValueError as error:
            self._notes.add(f"cibuildwheel's {key}", text, str(error).lower())
            return []


def _relative(text: str) -> str:
    return re.sub(r"\{(project|package)\}", ".", text)


def _why_not(name: str, value: str) -> str | None:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        return "not a variable's name"
    if re.search(r"[$`]", value):
        return "a shell works out its value"
    if name.startswith(("PIP_", "UV_")):
        return "a step installs nothing itself"
    return _IN_CONTAINER if _CONTAINER_PATH.search(value) else None


def _selects(pattern: str, build: str) -> bool:
    if braces := re.search(r"\{([^{}]*)\}", pattern):
        return any(_selects(pattern.replace(braces[0], choice, 1), build) for choice in braces[1].split(","))
    return fnmatchcase(build, pattern)


def _inherit(old: Any, new: Any, rule: object) -> Any:
    if old is None or rule not in ("append", "prepend"):
        return new
    first, second = (old, new) if rule == "append" else (new, old)
    return first | second if isinstance(old, dict) and isinstance(new, dict) else strings(first) + strings(second)
