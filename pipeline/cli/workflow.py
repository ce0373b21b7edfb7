"""`pipeline workflow`: write the project's GitHub Actions workflow, or check that the committed one is current."""

import argparse
import difflib
from collections.abc import Iterator
from pathlib import Path

from pipeline.ci import own_source, workflow, workflow_file
from pipeline.ci.repository import locate
from pipeline.common.commands import command
from pipeline.common.errors import ConfigError, WorkFailed
from pipeline.model.flags import add_project_flag
from pipeline.model.project import Project
from pipeline.model.trees import matches
from pipeline.planning.loading import find
from pipeline.reports.console import shown
from pipeline.sources.host_git import HostGit
from pipeline.storage.files import read_text
from pipeline.storage.ownership import write_file


def configure(parser: argparse.ArgumentParser) -> None:
    add_project_flag(parser)
    add = parser.add_argument
    add("--check", action="store_true", help="write nothing, and exit 1 if the file is missing or stale")
    add("--force", action="store_true", help="overwrite the file even if it was edited by hand, and keep a backup")
    add("-o", "--output", type=Path, metavar="FILE", help=f"default: {workflow_file.FOLDER}/pipeline.yml")


def run(arguments: argparse.Namespace) -> int:
    project = find(arguments.config)
    path = arguments.output or workflow.default_path(project)
    files = workflow.render(project, path)
    again = ["workflow", *(["--output", str(arguments.output)] if arguments.output else [])]
    for file, text in files.items():
        _examine(file, text, arguments, again)
    if not arguments.check:
        for file, text in files.items():
            _write(file, text)
        print(f"The check to require is `{workflow.gate_of(workflow.name_of(project, path))}`.")
        for note in _notes(project):
            print(note)
    publishing = workflow.publishing_path(path)
    is_left_over = publishing not in files and publishing.exists()
    if is_left_over and not workflow_file.reason_to_keep(read_text(publishing), files[path]):
        raise WorkFailed(f"{shown(publishing)} is no longer needed, and would fail. Delete it.")
    return 0


def _examine(path: Path, text: str, arguments: argparse.Namespace, again: list[str]) -> None:
    """Fail if the file must not be overwritten, or with --check if it is not current."""
    before = read_text(path) if path.exists() else ""
    reason = workflow_file.reason_to_keep(before, text) if before else None
    refusal = f"{shown(path)} {reason}. To overwrite it, run `{command(*again, '--force')}`."
    if arguments.check and before == text:
        print(f"{shown(path)} is up to date")
        return
    if before and (arguments.check or reason or workflow_file.is_from_first_release(before)):
        print(*difflib.unified_diff(before.splitlines(), text.splitlines(), "found", "wanted", lineterm=""), sep="\n")
    if arguments.check:
        stale = f"{shown(path)} is {'stale' if before else 'missing'}. Run `{command(*again)}`."
        raise WorkFailed(refusal if reason else stale)
    if reason and not arguments.force:
        raise ConfigError(refusal)


def _write(path: Path, text: str) -> None:
    before = read_text(path) if path.exists() else ""
    reason = workflow_file.reason_to_keep(before, text) if before else None
    may_hold_edits = reason or workflow_file.is_from_first_release(before)
    write_file(path, text.encode(), replaces=None if may_hold_edits or not path.exists() else path.read_bytes())
    print(f"wrote {shown(path)}")
    if may_hold_edits and not reason:
        print("The old file had no checksum. If an edit of yours is in the difference above, move it into a template.")


def _notes(project: Project) -> Iterator[str]:
    ci, top = project.config.ci, locate(project).top
    if not ci.install and own_source.is_local(source := own_source.requirement(top)):
        yield (
            f"warning: this nox-pipeline was installed from {source}, which runners cannot reach. Set `install` under "
            "[ci]. The repository variable NOX_PIPELINE works too, but not for pull requests from forks."
        )
    elif not ci.install:
        yield f"It installs nox-pipeline from {source}, as this copy was. `install` under [ci] names another source."
    default = HostGit(top).symbolic_ref("--short", "refs/remotes/origin/HEAD", with_exceptions=False)
    if default and not matches(branch := default.removeprefix("origin/"), ci.branches):
        yield f"warning: pushes to the default branch, {branch}, start nothing. Add it to `branches` under [ci]."
