"""The build step, and what its image needs."""

import re
from dataclasses import dataclass

from packaging.requirements import Requirement

from pipeline.common.locations import CONFIG
from pipeline.scaffold import known
from pipeline.scaffold.cibuildwheel import Cibuildwheel
from pipeline.scaffold.fetches import Fetches
from pipeline.scaffold.files import Files, strings
from pipeline.scaffold.inputs import unused_folders
from pipeline.scaffold.native import Native
from pipeline.scaffold.notes import Notes
from pipeline.scaffold.older_tools import scikit_build_settings
from pipeline.scaffold.package import Package
from pipeline.scaffold.python_source import top_level_imports
from pipeline.scaffold.requirements import Reader, name_of
from pipeline.scaffold.switches import Switch
from pipeline.scaffold.writing import literal
from pipeline.sources.git import commit_of
from pipeline.sources.snapshot import prefix_in_repository

_VERSION_FROM_GIT = re.compile(r"setuptools.scm|hatch.vcs|versioneer|versioningit|dynamic.versioning|git.versioning")


@dataclass(frozen=True)
class BuildStep:
    pip: list[Requirement]
    """What the build needs and does not declare."""
    packages: dict[str, str]
    inputs: list[str]
    git: bool
    env: dict[str, str]
    config_settings: dict[str, str | list[str]]
    """Like `env`, they are templates."""
    prepare: list[str]


def draft_build_step(project: Files, package: Package, native: Native, ci: Cibuildwheel, notes: Notes) -> BuildStep:
    before_all, before_build = ci.commands("before-all"), ci.commands("before-build")
    pip = Reader(package, notes).lines("cibuildwheel's before-build", [*before_all.pip, *before_build.pip])
    pip = [item for item in [*pip, *_undeclared(package)] if name_of(item) not in map(name_of, package.build_requires)]
    if "pkg_resources" in top_level_imports(list(package.scripts.values()), optional=False):
        pip.insert(0, Requirement(known.MODULES["pkg_resources"]))
    prepare, env = [*before_all.script, *before_build.script], ci.environment()
    settings = {**scikit_build_settings(package.files), **ci.config_settings()}
    names = [*map(name_of, [*package.build_requires, *package.setup_requires])]
    names += top_level_imports(list(package.scripts.values()))
    git = any(map(_VERSION_FROM_GIT.search, names)) and _has_commits(project)
    # A command before the build may read any file.
    unused = [] if prepare else unused_folders(project, package, [*native.includes, *env.values(), str(settings)])
    return BuildStep(
        pip=list(dict.fromkeys(pip)),
        packages=dict.fromkeys([*before_all.packages, *before_build.packages], "from cibuildwheel") | native.packages,
        # To git, a file that is left out is an uncommitted change, which would show in the version.
        inputs=[] if git else [f"!{path}" for path in (*unused, CONFIG, "noxfile.py")],
        git=git,
        env={name: str(literal(value)) for name, value in env.items()},
        config_settings={name: literal(value) for name, value in settings.items()},
        prepare=prepare,
    )


def _undeclared(package: Package) -> list[Requirement]:
    """setup.py imports these before setuptools can read `setup_requires`.

    A project with `[build-system]` is trusted to list there what it imports only under a condition.
    """
    files = package.files
    trees = [tree for path, tree in package.scripts.items() if path == "setup.py" or not package.build_requires]
    modules = top_level_imports(trees, optional=not package.build_requires) - {"pkg_resources", "setuptools", "wheel"}
    modules = {module for module in modules if not files.has(f"{module}.py") and not files.has(f"{module}/__init__.py")}
    declared = {name_of(item): item for item in package.setup_requires}
    found = [Requirement(known.MODULES[module]) for module in sorted(modules & known.MODULES.keys())]
    return [declared.get(name_of(item), item) for item in found]


def add_settings(build: BuildStep, backend: str, switches: list[Switch], fetches: Fetches) -> None:
    """Sets the switches, unless cibuildwheel's settings do, and leads the build to what has been fetched for it."""
    settings = build.config_settings
    for switch in switches:
        value = str(literal(switch.value))
        if switch.purpose == "GPU code":
            value = f"{{{{ {switch.value!r} if device == 'cuda' else {switch.default!r} }}}}"
        if switch.tool == "meson":
            settings["setup-args"] = [f"-D{switch.name}={value}", *strings(settings.get("setup-args"))]
        elif switch.tool == "cmake":
            settings.setdefault(f"cmake.define.{switch.name}", value)
        elif switch.purpose != "GPU code":  # The cuda target has those, because a script may only ask if one is set.
            build.env.setdefault(switch.name, value)
    build.prepare[:0] = fetches.prepare
    if backend == "scikit_build_core":
        settings |= {f"cmake.define.{name}": value for name, value in fetches.defines.items()}
    elif fetches.defines:  # CMake reads a toolchain file whoever calls it.
        lines = [f'set({name} "{value}" CACHE PATH "")' for name, value in fetches.defines.items()]
        build.env.update(FETCHED="\n".join(lines), CMAKE_TOOLCHAIN_FILE="{{ src }}/fetched.cmake")
        build.prepare.insert(0, 'echo "$FETCHED" >"$CMAKE_TOOLCHAIN_FILE"')


def _has_commits(project: Files) -> bool:
    return prefix_in_repository(project.root) is not None and commit_of(project.root, "HEAD") is not None
