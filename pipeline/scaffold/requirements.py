"""Requirement lines, wherever a project keeps them, as requirements that an image can install."""

import platform
import re
from collections.abc import Iterable, Iterator

from packaging.dependency_groups import resolve_dependency_groups
from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from pipeline.common.errors import ConfigError
from pipeline.common.masking import mask_urls
from pipeline.imaging.requirements import CONSTRAINT, read_requirements
from pipeline.scaffold.files import table
from pipeline.scaffold.notes import Notes
from pipeline.scaffold.package import PYTHONS, Package

_INCLUDE = re.compile(r"(?:-r|--requirement)[ =]*(.+)")
_PROJECT_PATH = re.compile(r"(?:file:(?://)?)?\.[./]*(?:#egg=[\w.-]+)?(?:\[(.*)\])?\s*(?:;.*)?")


def name_of(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def applies(requirement: Requirement, python: str) -> bool:
    """Whether its marker holds in an image with that Python."""
    environment = {
        "python_version": python,
        "python_full_version": f"{python}.2",
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "os_name": "posix",
        "sys_platform": "linux",
        "platform_system": "Linux",
        "platform_machine": platform.machine(),
    }
    try:
        return requirement.marker is None or requirement.marker.evaluate(environment)
    except (UndefinedComparison, UndefinedEnvironmentName):
        return True


class Reader:
    """A line that names the project itself gives way to the extras that it asks for."""

    def __init__(self, package: Package, notes: Notes) -> None:
        self._package, self._notes = package, notes

    def lines(self, where: str, lines: Iterable[str], within: tuple[str, ...] = ()) -> list[Requirement]:
        """`within` are the extras that are being read, which may name each other."""
        lines = list(lines)
        found = [item for line in lines if not line.startswith(CONSTRAINT) for item in self._line(where, line, within)]
        constraints = [line.replace(CONSTRAINT, "") for line in lines if line.startswith(CONSTRAINT)]
        return self._pinned(found, self.lines(where, constraints) if constraints else [])

    def file(self, path: str) -> list[Requirement]:
        """Of a file that pip-compile wrote, only what its `.in` file asks for, at the compiled versions."""
        try:
            found = self.lines(path, read_requirements(self._package.files.root / path))
        except ConfigError as error:
            self._notes.add("requirement file", path, str(error).replace(f"{self._package.files.root}/", ""))
            return []
        source = path.removesuffix(".txt") + ".in"
        return self._pinned(self.file(source), found) if self._package.files.has(source) else found

    def extra(self, name: str, within: tuple[str, ...] = ()) -> list[Requirement]:
        name = canonicalize_name(name.strip())
        lines = () if name in within else self._package.extras.get(name, ())
        return self.lines(f"the extra {name}", [re.sub(r"^file:\s*", "-r ", line) for line in lines], (*within, name))

    def group(self, name: str) -> list[Requirement]:
        groups = table(self._package.files.pyproject, "dependency-groups")
        try:
            return self.lines(f"the dependency group {name}", resolve_dependency_groups(groups, name))
        except ExceptionGroup as errors:
            if canonicalize_name(name) in map(canonicalize_name, groups):
                self._notes.add("dependency group", name, str(errors.exceptions[0]).partition("\n")[0])
            return []

    def _line(self, where: str, line: str, within: tuple[str, ...]) -> Iterator[Requirement]:
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        if (include := _INCLUDE.fullmatch(line)) and "://" not in line:
            yield from self.file(include[1])
            return
        text = re.sub(r"\s--[a-z].*", "", re.sub(r"^(-e|--editable)[ =]*", "", line)).strip()
        if own := _PROJECT_PATH.fullmatch(text):
            yield from (item for extra in (own[1] or "").split(",") for item in self.extra(extra, within))
            return
        if egg := re.fullmatch(r"(\S+)#egg=([\w.-]+(?:\[.*\])?)", text):
            text = f"{egg[2]} @ {egg[1]}"
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            if text:
                self._notes.add(where, line, "an option of pip" if text.startswith("-") else "not a package's name")
            return
        if name_of(requirement) == self._package.name:
            yield from (item for extra in sorted(requirement.extras) for item in self.extra(extra, within))
        elif requirement.url and not re.match(r"(\w+\+)?https?://", requirement.url):
            self._notes.add(where, line, "an image installs only from an index or over HTTP")
        elif requirement.url and mask_urls(requirement.url) != requirement.url:
            self._notes.add(where, line, "its credentials would be stored in the image")
        elif any(applies(requirement, python) for python in PYTHONS):
            yield requirement

    def _pinned(self, wanted: list[Requirement], pins: list[Requirement]) -> list[Requirement]:
        versions = {name_of(pin): pin.specifier for pin in pins if applies(pin, self._package.python)}
        for requirement in wanted:
            if not requirement.url and name_of(requirement) in versions and applies(requirement, self._package.python):
                requirement.specifier &= versions[name_of(requirement)]
        return wanted
