"""The test step: its arguments, and what has to be installed for it."""

import posixpath
import re
import shlex
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from pipeline.scaffold import known
from pipeline.scaffold.cibuildwheel import Cibuildwheel
from pipeline.scaffold.commands import read_commands
from pipeline.scaffold.declared import Declared, read_declared
from pipeline.scaffold.discovery import find_tests
from pipeline.scaffold.files import Files
from pipeline.scaffold.invocations import UNKNOWN, makefile_script, workflow_script
from pipeline.scaffold.notes import Notes
from pipeline.scaffold.package import Package
from pipeline.scaffold.requirements import Reader, applies, name_of
from pipeline.scaffold.tox import read_tox
from pipeline.scaffold.usage import Usage, provider, read_usage


@dataclass(frozen=True)
class TestStep:
    args: list[str]
    script: str | None
    workdir: str
    extras: list[str]
    pip: list[str]
    packages: list[str]
    env: dict[str, str]
    prepare: list[str]


def draft_test_step(
    project: Files, package: Package, ci: Cibuildwheel, in_image: set[str], notes: Notes
) -> TestStep | None:
    """`in_image` are the packages that the target's image pins already."""
    files, tox, workflow = package.files, read_tox(package, notes), workflow_script(project)
    scripts = {"cibuildwheel's test-command": ci.test_command(), "tox's commands": tox.script}
    scripts |= {"the Makefile": makefile_script(files), "a workflow": workflow if project is files else ""}
    if not (tests := find_tests(files, package.name, scripts, notes)) and project is not files:
        scripts = {"the Makefile": makefile_script(project), "a workflow": workflow}
        files, tests = project, find_tests(project, package.name, scripts, notes)
    if not tests:
        return None
    before, usage = ci.commands("before-test"), read_usage(files, tests)
    declared = read_declared(package, ci, tox, before.pip, Reader(package, notes))
    installs = read_commands("", re.findall(r".*\bpip3? install .*", workflow), project, Notes()).pip
    declared.other_extras.append(Reader(package, Notes()).lines("", installs))
    extras, pip = _choose(package, declared, usage, in_image, notes)
    named = {name: value for name, value in ci.environment().items() if re.search(rf"""["']{name}["']""", usage.code)}
    for name, value in (pair for run in tests.runs for pair in run.env.items()):
        if not re.search(rf"""["']{name}["']""", usage.code):
            continue
        if UNKNOWN not in value and all(run.env.get(name) == value for run in tests.runs):
            named[name] = value
        else:
            notes.add("the tests' variables", name, "its value varies. To choose one, set it in the test step's `env`")
    # setuptools leaves a test folder's __init__.py out of an sdist, and a relative import needs it.
    relative = (path for path in tests.modules if re.search(rb"(?m)^from \.", files.source(path)))
    lacking = {
        file for path in relative if not files.has(file := posixpath.join(posixpath.dirname(path), "__init__.py"))
    }
    touch = [shlex.join(["touch", "--", posixpath.relpath(file, tests.folder)]) for file in sorted(lacking)]
    return TestStep(
        args=tests.args,
        script=tests.script,
        workdir=posixpath.relpath(files.root / tests.folder, project.root),
        extras=extras,
        pip=sorted(set(map(str, pip)), key=str.lower),
        packages=before.packages,
        env=tox.env | named | ci.environment("test-environment"),
        prepare=[*touch, *before.script] if files.has("PKG-INFO") else before.script,
    )


def _choose(
    package: Package, declared: Declared, usage: Usage, in_image: set[str], notes: Notes
) -> tuple[list[str], list[Requirement]]:
    """The wheel's extras to install, and the requirements to put into the step's image."""
    needed = {*map(provider, usage.required), *map(name_of, usage.tools)}
    used = needed | set(map(provider, usage.optional))

    def is_wanted(item: Requirement) -> bool:
        return name_of(item) not in in_image and (name_of(item) in used or not known.is_not_for_tests(name_of(item)))

    # An extra that also holds linters is copied without them.
    extras = [name for name, items in declared.test_extras.items() if all(map(is_wanted, items))]
    with_wheel = [*package.dependencies, *(item for name in extras for item in declared.test_extras[name])]
    chosen: list[Requirement] = []

    def installed() -> set[str]:
        items = (item for item in (*chosen, *with_wheel) if applies(item, package.python))
        return {package.name, *in_image, *map(name_of, items)}

    # Two lists may pin different versions, so the first to name a package decides.
    for candidates in (
        *([item for item in items if is_wanted(item) and item not in with_wheel] for items in declared.for_tests),
        *([item for item in items if name_of(item) in used] for items in declared.for_development),
        *([item for item in items if name_of(item) in needed] for items in declared.other_extras),
        [*usage.tools, *(Requirement(known.MODULES[module]) for module in usage.required & known.MODULES.keys())],
    ):
        taken = installed()
        chosen += [item for item in candidates if name_of(item) not in taken]
    for module in sorted(usage.required):
        if provider(module) not in installed() and not module.startswith("_"):
            unused = {name_of(item) for items in declared.for_development for item in items if is_wanted(item)}
            hint = f". It may be one of {', '.join(sorted(rest))}" if (rest := unused - installed()) else ""
            advice = f"if nothing installs it, add its package to the test step's `image.pip`{hint}"
            notes.add("the tests", f"import {module}", advice)
    return extras, _with_older_pytest(chosen, with_wheel, usage.pytest_limit) if usage.pytest_limit else chosen


def _with_older_pytest(chosen: list[Requirement], others: list[Requirement], limit: SpecifierSet) -> list[Requirement]:
    """Unless the project asks for a version that is beyond the limit itself."""
    asked = [part for item in (*chosen, *others) if name_of(item) == "pytest" for part in item.specifier]
    if any(part.operator not in ("<", "<=", "!=") and part.version.removesuffix(".*") not in limit for part in asked):
        return chosen
    limited = Requirement(f"pytest{limit}")
    for item in chosen:
        limited.specifier &= item.specifier if name_of(item) == "pytest" and not item.marker else ""
    return [item for item in chosen if name_of(item) != "pytest" or item.marker] + [limited]
