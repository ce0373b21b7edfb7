"""`pipeline workflow`: write the project's GitHub Actions workflow, or check that the committed one is current."""

import argparse
import difflib
from pathlib import Path

from pipeline.ci import workflow
from pipeline.ci.repository import locate
from pipeline.common.errors import ConfigError, WorkFailed
from pipeline.model.flags import add_project_flag
from pipeline.planning.loading import find
from pipeline.reports.console import shown
from pipeline.storage.files import read_text, write_atomically


def configure(parser: argparse.ArgumentParser) -> None:
    add_project_flag(parser)
    add = parser.add_argument
    add("--check", action="store_true", help="write nothing, and exit 1 if the file is missing or stale")
    add("-o", "--output", type=Path, metavar="FILE", help=f"default: the repository's {workflow.DEFAULT_FILE}")


def run(arguments: argparse.Namespace) -> int:
    found = find(arguments.config)
    path, text = arguments.output or locate(found).top / workflow.DEFAULT_FILE, workflow.render(found)
    before = read_text(path) if path.exists() else ""
    if arguments.check:
        if before == text:
            print(f"{shown(path)} is up to date")
            return 0
        if before:
            print(
                *difflib.unified_diff(before.splitlines(), text.splitlines(), "found", "wanted", lineterm=""), sep="\n"
            )
        raise WorkFailed(f"{shown(path)} is {'stale' if before else 'missing'}. Run `pipeline workflow`.")
    if before and not before.startswith(workflow.MARK):
        raise ConfigError(f"{shown(path)} was not written by this command. Remove it, or name another with --output.")
    write_atomically(path, text.encode())
    print(f"wrote {shown(path)}")
    if not found.config.ci.install:
        print("Say where it installs nox-pipeline from: `install` under [ci], or the repository variable NOX_PIPELINE.")
    return 0
