"""The lists in which a project says what its tests need."""

import re
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pipeline.scaffold.cibuildwheel import Cibuildwheel
from pipeline.scaffold.files import TEST_FOLDERS, strings, table
from pipeline.scaffold.package import Package
from pipeline.scaffold.requirements import Reader
from pipeline.scaffold.tox import Tox

_FOR_TESTS = ("test", "tests", "testing", "pytest")
_FOR_DEVELOPMENT = ("dev", "develop", "development", "ci")
_REQUIREMENT_FILES = (
    *("requirements/{}.txt", "requirements-{}.txt", "requirements_{}.txt", "requirements.{}.txt"),
    *("{}-requirements.txt", "{}_requirements.txt", "{}/requirements.txt", "requirements/requirements-{}.txt"),
    *("requirements/{}-requirements.txt", "requirements/{}_requirements.txt", "tests/requirements-{}.txt"),
)


@dataclass(frozen=True)
class Declared:
    """Each list of lists has the one that counts most first."""

    test_extras: dict[str, list[Requirement]]
    for_tests: list[list[Requirement]]
    for_development: list[list[Requirement]]
    other_extras: list[list[Requirement]]


def read_declared(package: Package, ci: Cibuildwheel, tox: Tox, before_test: list[str], reader: Reader) -> Declared:
    extras = [*re.findall(r"[\w.-]+", " ".join(ci.words("test-extras"))), *tox.extras]
    extras = extras or [name for name in _FOR_TESTS if name in package.extras]
    test_extras: dict[str, list[Requirement]] = {canonicalize_name(name): reader.extra(name) for name in extras}
    return Declared(
        test_extras=test_extras,
        for_tests=[
            reader.lines("cibuildwheel's test-requires", [*ci.test_requires(), *before_test]),
            [item for name in (*ci.words("test-groups"), *tox.groups) for item in reader.group(name)],
            *test_extras.values(),
            reader.lines("tox's deps", tox.deps),
            reader.lines("tests_require", package.tests_require),
            *_lists(package, reader, _FOR_TESTS),
        ],
        for_development=[
            *map(reader.extra, (*_FOR_TESTS, *_FOR_DEVELOPMENT)),
            *_lists(package, reader, _FOR_DEVELOPMENT),
            reader.file("requirements.txt") if package.files.has("requirements.txt") else [],
        ],
        other_extras=list(map(reader.extra, package.extras)),
    )


def _lists(package: Package, reader: Reader, names: tuple[str, ...]) -> list[list[Requirement]]:
    """The dependency groups, requirement files and environments of project managers that have one of these names."""
    tool, found = table(package.files.pyproject, "tool"), []
    for name in names:
        paths = [pattern.format(name) for pattern in _REQUIREMENT_FILES]
        paths = [path for path in paths if name in TEST_FOLDERS or not path.startswith(f"{name}/")]
        lines = [
            *strings(table(tool, "pdm", "dev-dependencies").get(name)),
            *strings(table(tool, "uv").get(f"{name}-dependencies")),
            *strings(table(tool, "hatch", "envs", name).get("dependencies")),
            *strings(table(tool, "hatch", "envs", f"hatch-{name}").get("extra-dependencies")),
            *table(tool, "poetry", "group", name, "dependencies"),
            *table(tool, "poetry", f"{name}-dependencies"),
        ]
        found += [reader.group(name), reader.lines("pyproject.toml", lines)]
        found += [reader.file(path) for path in paths if package.files.has(path)]
    return found
