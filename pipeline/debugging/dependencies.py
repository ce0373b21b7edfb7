"""What a package needs at run time. An editable install has no wheel yet that could say so."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pipeline.common.errors import WorkFailed
from pipeline.storage.files import open_inside

_EXTRA = re.compile(r'extra == "([^"]*)"')


class _Project(msgspec.Struct, rename="kebab"):
    name: str = ""
    dependencies: list[str] = []
    optional_dependencies: dict[str, list[str]] = {}


def declared(workspace: Path, package: Path) -> tuple[str, list[str]]:
    """The name and the `Requires-Dist` lines that pyproject.toml gives, for a backend that cannot be asked."""
    project = _Project()
    with suppress(FileNotFoundError), open_inside(workspace, package / "pyproject.toml") as file:
        try:
            project = msgspec.convert(tomllib.loads(file.read().decode("utf-8-sig")).get("project", {}), _Project)
        except msgspec.ValidationError as error:
            raise WorkFailed(f"[project] in pyproject.toml is not valid: {error}") from None
    return project.name, [*project.dependencies, *_optional(project.optional_dependencies)]


def _optional(groups: dict[str, list[str]]) -> Iterator[str]:
    for extra, lines in groups.items():
        for line in lines:
            requirement, _, marker = line.partition(";")
            yield f'{requirement} ; {f"({marker}) and " if marker else ""}extra == "{extra}"'


def with_extras(name: str, lines: Iterable[str], extras: Iterable[str]) -> list[str]:
    """The requirements that apply with these extras. Other markers stay, for the image's pip to evaluate."""
    requirements, chosen = list(map(Requirement, lines)), set(map(canonicalize_name, extras))
    own = [each for each in requirements if canonicalize_name(each.name) == canonicalize_name(name)]

    def applies(requirement: Requirement) -> bool:
        named = set(map(canonicalize_name, _EXTRA.findall(str(requirement.marker or ""))))
        return not named or not named.isdisjoint(chosen)

    def decided(match: re.Match[str]) -> str:
        return 'python_version >= "0"' if canonicalize_name(match[1]) in chosen else 'python_version < "0"'

    for _ in own:  # An extra may include others, as in `all = ["package[test]"]`.
        chosen |= {canonicalize_name(extra) for each in own if applies(each) for extra in each.extras}
    return [_EXTRA.sub(decided, str(each)) for each in requirements if each not in own and applies(each)]
