"""`pipeline matrix`: the jobs of a workflow run, as JSON and for GITHUB_OUTPUT."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import get_args

import msgspec

from pipeline.ci import matrix
from pipeline.ci.events import Trigger
from pipeline.ci.job_list import hold_for_approval
from pipeline.ci.plan_job import plan_jobs
from pipeline.common.errors import ConfigError
from pipeline.common.masking import mask_urls
from pipeline.model.config.ci import Event
from pipeline.model.flags import add_project_flag
from pipeline.planning.loading import find
from pipeline.sources.git import commit_of
from pipeline.steps.testing import durations
from pipeline.storage.ownership import write_file, writing_into


def configure(parser: argparse.ArgumentParser) -> None:
    add_project_flag(parser)
    add = parser.add_argument
    add("--event", choices=get_args(Event), default="push", help="which settings of [ci] apply (default: push)")
    add("--label", action="append", default=[], metavar="NAME", help="a label of [ci] that the pull request has")
    add("--session", action="append", default=[], metavar="NAME", help="run this in place of the event's sessions")
    add("--already-passed", action="store_true", help="list no job, since this commit has passed with these labels")
    add("--unapproved", action="store_true", help="hold back the jobs that may run on the project's own runners")
    add("--durations", type=Path, metavar="FILE", help="newer durations than the committed ones; it need not exist")
    add("--export", type=Path, metavar="FOLDER", help=f"write {matrix.FILE} and the durations for sharding there")
    parser.set_defaults(passed_on=[])
    parser.epilog = "Flags of `pipeline run`, such as --set or --rebase-onto, are resolved and given to every job."


def run(arguments: argparse.Namespace) -> int:
    project = find(arguments.config)
    if arguments.label and arguments.event != "pull-request":
        raise ConfigError("--label needs --event pull-request")
    if arguments.already_passed:
        reason = "this commit has passed in an earlier run, and the new label adds nothing"
        planned = matrix.Matrix(commit=commit_of(project.root, "HEAD"), skipped=reason)
        test_durations = durations.DurationsFile()
    else:
        trigger = Trigger(arguments.event, arguments.label, arguments.session, arguments.passed_on)
        planned, test_durations = plan_jobs(project, trigger, arguments.durations, _note)
    if arguments.unapproved:
        hold_for_approval(planned)
    data = msgspec.json.format(msgspec.json.encode(planned)) + b"\n"
    if arguments.export:
        if not arguments.export.exists() and arguments.export.resolve().is_relative_to(project.root):
            write_file(arguments.export / ".gitignore", b"*\n")  # Or the jobs would see other files than were planned.
        write_file(arguments.export / matrix.FILE, data)
        with writing_into(arguments.export) as new:
            test_durations.save(new / durations.DEFAULT_FILE)
    if outputs := os.environ.get("GITHUB_OUTPUT"):
        with open(outputs, "ab") as file:
            for stage in matrix.STAGES:
                file.write(b"%s=%s\n" % (stage.encode(), msgspec.json.encode(planned.stage(stage))))
            file.write(f"labels={json.dumps(project.config.ci.known_labels(), ensure_ascii=False)}\n".encode())
    sys.stdout.write(data.decode())
    return 0


def _note(text: str) -> None:
    """Standard output is for the JSON alone."""
    print(mask_urls(text), file=sys.stderr)
