"""The session names and variable names that are derived from a configuration."""

import ast
from collections.abc import Iterable
from functools import cache

from pipeline.model.config.file import Config
from pipeline.model.config.matrix import base_name
from pipeline.model.ids import PROJECT, StepId

SHELL = "shell"
STAGES = {
    "ci": "Run every default step",
    "image": "Build the image",
    "clone": "Check out the upstream sources",
    "patch": "Check out and patch the upstream sources",
    SHELL: "Open a shell in the container",
}


def variable(name: str) -> str:
    return name.upper().replace("-", "_").replace(".", "_")


def target_names(config: Config) -> list[str]:
    """The names of the `[targets.NAME]` tables. One with a matrix stands for all of its cells."""
    return list(dict.fromkeys(base_name(name, target) for name, target in config.targets.items()))


def sessions(config: Config) -> list[StepId]:
    return [*main_sessions(config), *cell_sessions(config)]


def main_sessions(config: Config) -> list[StepId]:
    """Each step and each built-in stage on each target, and the steps that run once."""
    once = [StepId(name, PROJECT) for name, step in config.steps.items() if step.once]
    return [*_on_each(target_names(config), config), *once]


def cell_sessions(config: Config) -> list[StepId]:
    return _on_each((name for name, target in config.targets.items() if base_name(name, target) != name), config)


def _on_each(targets: Iterable[str], config: Config) -> list[StepId]:
    steps = [*STAGES, *(name for name, step in config.steps.items() if not step.once)]
    return [StepId(step, target) for target in targets for step in steps]


@cache
def as_nox_compares(session: str) -> str:
    """nox compares names as Python syntax, so that `b-12.10` also selects `b-12.1`."""
    try:
        return ast.dump(ast.parse(session))
    except SyntaxError:
        return session
