"""`pipeline why`: explain why a session's steps would run instead of being cached."""

import argparse

from pipeline.cli.run import pass_on_test_paths
from pipeline.execution.runner import run_project
from pipeline.model.flags import Flags, add_run_flags
from pipeline.planning.loading import find
from pipeline.reports.stderr import StderrReporter


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sessions", nargs="+", metavar="SESSION", help="such as build-cuda or ci-cpu")
    add_run_flags(parser)
    parser.epilog = "No step runs, but the image is built and the sources are patched: the answer depends on them."


def run(arguments: argparse.Namespace) -> int:
    project = find(arguments.config)
    pass_on_test_paths(arguments, project)
    outcome = run_project(project, arguments.sessions, Flags.from_arguments(arguments), StderrReporter(), "explain")
    if outcome.run is None or outcome.record.exit_code:
        return outcome.record.exit_code
    steps = {step.id: step for step in outcome.record.steps}
    for job in outcome.run.plan.jobs:
        step = steps[job.id]
        waits = [str(need) for need in job.needed_ids if steps[need].status != "cached"]
        if step.status == "cached":
            print(f"{job.id} is cached: {step.reason}")
        elif step.why:
            print(f"{job.id} would run:", *step.why, sep="\n  ")
        elif waits and not job.skip:
            print(f"{job.id} may run: that depends on the result of {', '.join(waits)}")
        else:
            print(f"{job.id} is skipped: {step.reason}")
    return 0
