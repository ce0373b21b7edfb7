"""`pipeline run`: like `nox -s SESSION -- FLAGS`, but with our own exit codes, which nox would all turn into 1."""

import argparse
import fnmatch
import os
from pathlib import Path

from pipeline.common.locations import cache_folder
from pipeline.common.network import host_network
from pipeline.common.progress import Progress
from pipeline.execution.recording import export_folder
from pipeline.execution.runner import run_project
from pipeline.execution.tasks import refuse_cross_without_image
from pipeline.execution.workspaces import secrets
from pipeline.model.config import names
from pipeline.model.flags import Flags, add_run_flags
from pipeline.model.project import Project
from pipeline.planning.facts import plan_project
from pipeline.planning.loading import find, rebased
from pipeline.reports.console import PlainConsole
from pipeline.reports.live import open_console
from pipeline.steps.testing.filters import asks_for_debugger, looks_like_a_path
from pipeline.storage.store import Store


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sessions", nargs="+", metavar="SESSION", help="such as build-cuda or ci-cpu")
    add_run_flags(parser)
    add = parser.add_argument
    add("--with", dest="more", action="append", default=[], metavar="SESSION", help="run this session in the same plan")
    add("--import", dest="imports", action="append", type=Path, metavar="FOLDER", help="reuse exported results")
    add("--export", type=Path, metavar="FOLDER", help="write the results there, for --import on another machine")
    add("--export-cache", type=Path, metavar="FOLDER", help="make a cache there of what is shown to be public")
    add("--on", choices=["slurm"], help="divide the run into jobs, submit them, and report when all have ended")
    parser.epilog = "Other arguments, such as `-k expr` or a test's path, go to the test runner."


def run(arguments: argparse.Namespace) -> int:
    project = find(arguments.config)
    pass_on_test_paths(arguments, project)
    flags = Flags.from_arguments(arguments)
    sessions = [*arguments.sessions, *arguments.more]
    if arguments.on:
        from pipeline.cli.on_slurm import run_on_slurm

        return run_on_slurm(project, sessions, flags)
    if flags.dry_run:
        return _print_plan(project, sessions, flags)
    if flags.export:
        export_folder.check(flags.export)
    if flags.export_cache:
        from pipeline.execution.recording import public_cache

        public_cache.check_folder(flags.export_cache)
    # Progress lines would be drawn over the debugger's prompt.
    console = PlainConsole() if asks_for_debugger(flags.passed_on) else open_console()
    return run_project(project, sessions, flags, console).exit_code


def pass_on_test_paths(arguments: argparse.Namespace, project: Project) -> None:
    """In `pipeline run test-cpu tests/test_a.py`, the last word is for the test runner and is no session.

    The name of a ctest test or a script can be any word. After a session with such tests, any unknown word is one.
    """
    if others := arguments.sessions[1:]:
        known = {str(session): project.config.steps.get(session.name) for session in names.sessions(project.config)}
        steps = [known[name] for word in arguments.sessions for name in fnmatch.filter(known, word)]
        any_word = any(step and step.ANY_WORD_NAMES_A_TEST for step in steps)
        unknown = [word for word in others if not fnmatch.filter(known, word)]
        paths = [word for word in unknown if any_word or looks_like_a_path(word) or os.path.exists(word)]
        arguments.sessions[1:] = [word for word in others if word not in paths]
        arguments.passed_on = [*paths, *arguments.passed_on]


def _print_plan(project: Project, sessions: list[str], flags: Flags) -> int:
    from pipeline.reports.dry_run import describe

    store = Store(cache_folder())
    with store.in_use(), rebased(project, flags.rebase_onto, store, Progress(print)) as project:
        secrets.refuse_in_project(project)
        plan = plan_project(project, sessions, flags, store, print)
    for job in (job for job in plan.jobs if not job.skip):
        refuse_cross_without_image(plan, job.target, job.image)
    print(secrets.project_masker(project, flags, host_network())("\n".join(describe(plan))))
    return 0
