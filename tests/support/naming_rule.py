"""A lint rule: the core asks what a kind of step, a device or a runtime can do, and names none of them."""

import ast
import sys
from pathlib import Path

from pipeline.common.registry import DEVICES, KINDS, RUNTIMES, SESSION_KINDS
from pipeline.model.trees import matches

OUTSIDE_THE_CORE = [
    # They themselves, and their list.
    *("steps/*/**", "**/agent/**", "devices/cuda.py", "devices/musa.py", "devices/rocm.py"),
    *("runtimes/docker", "runtimes/host*.py"),
    *("runtimes/apptainer", "runtimes/inside.py", "runtimes/__init__.py", "replay/runtime.py", "common/registry.py"),
    # Commands that are about one of them, and the frozen reader of released files.
    *("cli/check*.py", "cli/analyze.py", "cli/setup.py", "cli/doctor.py", "cli/clean.py", "cli/du.py"),
    *("scaffold", "debugging", "planning/released.py"),
]
OTHER_MEANINGS = {
    "ci/job_list.py": {"publish"},  # A stage of CI.
    "ci/matrix.py": {"publish"},
    "cli/__init__.py": {"shell", "check", "analyze"},  # Commands.
    "cli/patches.py": {"check"},
    "common/machine.py": {"cpu"},  # A cgroup controller.
    "execution/preparing/environments.py": {"check"},  # `pip check`.
    "execution/jobs/terminal.py": {"shell"},  # A folder.
    "model/config/ci.py": {"publish"},  # A session.
    "model/config/names.py": {"shell"},
    "sessions.py": {"docker"},  # A logger.
}
NAMES = {name for registry in (KINDS, SESSION_KINDS, DEVICES, RUNTIMES) for name in registry.built_in}
_THEIR_MODULES = ("pipeline.steps.", *(f"pipeline.{p}.{n}" for p in ("devices", "runtimes") for n in NAMES))
_SHARED_MODULES = (
    "pipeline.steps.context.",
    # The results of tests, whichever kind ran them.
    *(f"pipeline.steps.testing.{n}." for n in ("coverage", "durations", "expectations", "filters")),
    *(f"pipeline.steps.testing.{n}." for n in ("suite_recorder", "whole_suite")),
)


def offences(source):
    """Yields the line and the text of each such name, and of each import from the module of one."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and node.value in NAMES:
            yield node.lineno, node.value
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for name in (f"{getattr(node, 'module', '')}.{each.name}".lstrip(".") for each in node.names):
                if name.lower().startswith(_THEIR_MODULES) and not f"{name}.".startswith(_SHARED_MODULES):
                    yield node.lineno, name


def main():
    package = Path(__file__).parents[2] / "pipeline"
    paths = (str(file.relative_to(package)) for file in sorted(package.rglob("*.py")))
    found = [
        f"pipeline/{path}:{line}: the core names `{name}`. Ask the kind, device or runtime what it can do."
        for path in paths
        if not matches(path, OUTSIDE_THE_CORE)
        for line, name in offences((package / path).read_text("utf-8"))
        if not any(name in words and matches(path, [glob]) for glob, words in OTHER_MEANINGS.items())
    ]
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
