"""The session names and variable names that are derived from a configuration."""

import ast

from pipeline.model.config.file import Config
from pipeline.model.ids import StepId

STAGES = {
    "ci": "Run every default step",
    "image": "Build the image",
    "clone": "Check out the upstream sources",
    "patch": "Check out and patch the upstream sources",
    "shell": "Open a shell in the container",
}


def variable(name: str) -> str:
    return name.upper().replace("-", "_").replace(".", "_")


def sessions(config: Config) -> list[StepId]:
    """Each step and each built-in stage, on each target."""
    return [StepId(step, target) for target in config.targets for step in (*STAGES, *config.steps)]


def as_nox_compares(session: str) -> str:
    """nox compares names as Python syntax, so that `b-12.10` also selects `b-12.1`."""
    try:
        return ast.dump(ast.parse(session))
    except SyntaxError:
        return session
