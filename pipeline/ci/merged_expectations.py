"""`pipeline report --update-expected`: rewriting the project's expectations files from merged shards."""

import re
from fnmatch import fnmatchcase

from pipeline.common.errors import ConfigError
from pipeline.model.project import Project
from pipeline.model.record import Record
from pipeline.model.trees import is_inside
from pipeline.steps.testing import expectations
from pipeline.storage import ownership
from pipeline.storage.run_folders import state_folder


def update(project: Project, merged: Record) -> None:
    """A step that failed even with its results accepted, as for a missing shard, keeps its file."""
    suites = [(step, suite) for step in merged.steps if (suite := step.findings.tests) and suite.expectations]
    if not suites and not merged.reason:
        raise ConfigError("--update-expected: no test step of these runs has `expectations`")
    contents: dict[str, tuple[bytes, bytes]] = {}
    for step, suite in suites:
        if not (step.succeeded and suite.expectations):
            continue
        name = suite.expectations.file
        if not _is_configured(project, step.name, name):
            raise ConfigError(f"{step.id} ran with {name}, which is not its `expectations` in this project")
        old = (project.root / name).read_bytes() if (project.root / name).is_file() else b""
        new = expectations.updated_file(suite, old)
        if contents.setdefault(name, (old, new)) != (old, new):
            raise ConfigError(f"{step.id} shares {name} with a step that has other results. Give each its own file.")
    for name, (old, new) in contents.items():
        backups = state_folder(project.root) / ownership.BACKUPS
        ownership.write_file(project.root / name, new, replaces=old, backups=backups)
        print(f"{name} is up to date" if new == old else f"{name} was rewritten")


def _is_configured(project: Project, step: str, name: str) -> bool:
    """A downloaded run must not choose which file is written."""
    templates = project.config.steps[step].own_files() if step in project.config.steps else ()
    patterns = (re.sub(r"\{[{%].*[%}]\}", "*", template).replace("[", "[[]") for template in templates)
    return is_inside(name) and any(fnmatchcase(name, pattern) for pattern in patterns)
