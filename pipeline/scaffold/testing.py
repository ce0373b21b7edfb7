"""The test step: its arguments, and what has to be installed for it."""

import re
import sys
from dataclasses import dataclass
from pathlib import PurePosixPath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pipeline.scaffold import known
from pipeline.scaffold.cibuildwheel import Cibuildwheel
from pipeline.scaffold.discovery import Tests, find_tests
from pipeline.scaffold.files import TEST_FOLDERS, Files, strings, table
from pipeline.scaffold.notes import Notes
from pipeline.scaffold.package import Package
from pipeline.scaffold.python_source import parse, top_level_imports
from pipeline.scaffold.requirements import Reader, applies, name_of
from pipeline.scaffold.tox import read_tox

_FOR_TESTS = ("test", "tests", "testing", "pytest")
_FOR_DEVELOPMENT = ("dev", "develop", "development", "ci")
_REQUIREMENT_FILES = (
    *("requirements/{}.txt", "requirements-{}.txt", "requirements_{}.txt", "requirements.{}.txt"),
    *("{}-requirements.txt", "{}_requirements.txt", "{}/requirements.txt", "requirements/requirements-{}.txt"),
    *("requirements/{}-requirements.txt", "requirements/{}_requirements.txt", "tests/requirements-{}.txt"),
)


@dataclass(frozen=True)
class TestStep:
    args: list[str]
    script: str | None
    in_package_folder: bool
    extras: list[str]
    pip: list[str]
    packages: list[str]
    env: dict[str, str]
    prepare: list[str]


def draft_test_step(
    project: Files, package: Package, ci: Cibuildwheel, in_image: set[str], notes: Notes
) -> TestStep | None:
    """`in_image` are the packages that the target's image pins already."""
    files = package.files
    if not (tests := find_tests(files, ci.test_command(), notes)) and project is not files:
        files, tests = project, find_tests(project, "", notes)
    if not tests:
        return None
    reader, tox, before = Reader(package, notes), read_tox(package, notes), ci.commands("before-test")
    code = b"\n".join(map(files.source, tests.modules)).decode(errors="replace")
    trees = [parse(files, path) for path in tests.modules]
    own = {PurePosixPath(part).stem for path in project.named(".py", ".pyx", ".pyi") for part in path.split("/")}
    plugins = _plugins(tests, code)
    for_coverage = _coverage_plugins(files) if "pytest-cov" in map(name_of, plugins) else set()
    imported = for_coverage | top_level_imports(trees) | set(re.findall(r"""importorskip\(\s*["'](\w+)""", code))
    used = {_provider(module) for module in imported - own}

    def is_wanted(requirement: Requirement) -> bool:
        name = name_of(requirement)
        return name not in in_image and (name in used or not known.is_not_for_tests(name))

    def is_used(requirement: Requirement) -> bool:
        name = name_of(requirement)
        return is_wanted(requirement) and (name in used or name in ("pytest", *map(name_of, plugins)))

    asked = [re.sub(r"\s", "", name) for word in ci.words("test-extras") for name in word.split(",")] + tox.extras
    asked = list(
        dict.fromkeys(map(canonicalize_name, asked or [name for name in _FOR_TESTS if name in package.extras]))
    )
    # An extra that also holds linters is copied without them.
    extras = [name for name in asked if all(map(is_wanted, reader.extra(name)))]
    declared = [
        reader.lines("cibuildwheel's test-requires", [*ci.test_requires(), *before.pip]),
        [item for name in (*ci.words("test-groups"), *tox.groups) for item in reader.group(name)],
        [item for name in asked if name not in extras for item in reader.extra(name)],
        reader.lines("tox's deps", tox.deps),
        reader.lines("tests_require", package.tests_require),
        *_lists(package, reader, _FOR_TESTS),
    ]
    general = [*_lists(package, reader, _FOR_DEVELOPMENT), *map(reader.extra, package.extras)]
    general += [reader.file(path) for path in ("requirements.txt",) if package.files.has(path)]
    required = (for_coverage | top_level_imports(trees, optional=False)) - own - sys.stdlib_module_names
    undeclared = [Requirement(known.MODULES[module]) for module in sorted(required & known.MODULES.keys())]

    chosen: list[Requirement] = []
    with_wheel = [*package.dependencies, *(item for name in extras for item in reader.extra(name))]

    def installed(requirements: list[Requirement]) -> set[str]:
        return in_image | {name_of(item) for item in requirements if applies(item, package.python)}

    # Two lists may pin different versions, so the first to name a package decides.
    for candidates in (
        *(filter(is_wanted, found) for found in declared),
        *(filter(is_used, found) for found in general),
        [*plugins, *undeclared, *([Requirement("pytest")] if "pytest" in (tests.script or "pytest") else [])],
    ):
        taken = installed([*chosen, *with_wheel])
        chosen += [item for item in candidates if name_of(item) not in taken]
    for module in sorted(required - {"_pytest"}):
        if _provider(module) not in {package.name, *installed([*chosen, *with_wheel])} and not module.startswith("_"):
            notes.add("the tests", f"import {module}", "if nothing installs it, add it to the test step's `image.pip`")
    shared = {name: value for name, value in ci.environment().items() if re.search(rf"""["']{name}["']""", code)}
    return TestStep(
        args=tests.args,
        script=tests.script,
        in_package_folder=files is not project,
        extras=extras,
        pip=sorted(set(map(str, chosen)), key=str.lower),
        packages=before.packages,
        env=tox.env | shared | ci.environment("test-environment"),
        prepare=before.script,
    )


def _provider(module: str) -> str:
    """The name under which a module's package would be listed."""
    return name_of(Requirement(known.MODULES[module])) if module in known.MODULES else canonicalize_name(module)


def _plugins(tests: Tests, code: str) -> list[Requirement]:
    texts = {"settings": "\n".join(f"{key} {value}" for key, value in tests.settings.items()), "code": code}
    names = re.findall(r"(?<!\S)[A-Za-z][\w-]*[A-Za-z0-9]", tests.settings.get("required_plugins", ""))
    for name, signs in known.PYTEST_PLUGINS.items():
        if any(re.search(sign, texts[where], re.MULTILINE) for where, sign in signs.items()):
            names.append(name)
    return list(map(Requirement, names))


def _coverage_plugins(files: Files) -> set[str]:
    """The modules that coverage.py imports as it starts."""
    settings = (
        table(files.ini(".coveragerc"), "run")
        or table(files.setup_cfg | files.ini("tox.ini"), "coverage:run")
        or table(files.pyproject, "tool", "coverage", "run")
    )
    return set(re.findall(r"(?<![\w.])\w+", " ".join(strings(settings.get("plugins")))))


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
