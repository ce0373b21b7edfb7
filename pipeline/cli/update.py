"""`pipeline update`: move a source to a newer commit with its patches, if a session passes there."""

import argparse
import sys
from pathlib import Path

from pipeline.bisect.bisection import Options, own_folder
from pipeline.bisect.subjects import Question, source_in
from pipeline.common.errors import Cancelled, ConfigError, PipelineError, suggest
from pipeline.common.locations import cache_folder
from pipeline.common.masking import mask_urls
from pipeline.common.network import host_network
from pipeline.common.progress import Progress
from pipeline.execution.workspaces import secrets
from pipeline.model.config.names import target_names
from pipeline.model.flags import Flags, add_run_flags
from pipeline.model.ids import StepId
from pipeline.model.project import Project, errors_in_file
from pipeline.planning.loading import find
from pipeline.storage.outgoing import Outgoing
from pipeline.storage.store import Store
from pipeline.update.report import PATCH, SUMMARY, write_report
from pipeline.update.updating import Result, Update

_REFUSED = ("dry_run", "shell_on_failure", "rebase_onto")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s SOURCE|--all [--to REF] [SESSION] [flags of a run]"
    add = parser.add_argument
    add("name", nargs="?", metavar="SOURCE", help="the source to move")
    add("--to", metavar="REF", help="where to (default: the head of its branch, or of the upstream's default branch)")
    add("--all", action="store_true", help="update each source that the session uses, one after the other")
    add("--output", type=Path, metavar="FOLDER", help=f"also write {PATCH} and {SUMMARY} there")
    add("--restart", action="store_true", help="discard the work of an unfinished update")
    add_run_flags(parser)
    parser.epilog = "SESSION must pass (default: ci on the first target). Arguments after it go to the test runner."


def run(arguments: argparse.Namespace) -> int:
    project, store = find(arguments.config), Store(cache_folder())
    session = _take_session(arguments, project)
    flags = Flags.from_arguments(arguments)
    if refused := [name for name in _REFUSED if getattr(flags, name)]:
        raise ConfigError(f"--{refused[0].replace('_', '-')} cannot be used in an update")
    if flags.shard[1] > 1:
        raise ConfigError("--shard cannot be used in an update: one shard cannot show that the session passes")
    progress = Progress(lambda text: print(mask_urls(text), file=sys.stderr, flush=True))
    results = []
    with own_folder(project.root) as folder, store.in_use(), errors_in_file(project.root / project.file):
        options = Options(folder, progress, restart=arguments.restart)
        for name in _names(arguments, project, flags):
            question = Question(find(arguments.config), session, flags, store)  # An update may have changed the file.
            results.append(result := _update(name, question, options, arguments))
            print(mask_urls("\n".join([*result.lines, *filter(None, [result.blamed])])), flush=True)
        if arguments.output:
            outgoing = Outgoing(secrets.project_masker(project, flags, host_network()), store)
            write_report(arguments.output, results, project, outgoing, store)
    return max(result.exit_code for result in results)


def _take_session(arguments: argparse.Namespace, project: Project) -> str:
    """argparse cannot take an optional word after a flag, so the session is the first of the words that it leaves."""
    words = [word for word in arguments.passed_on if word != "--"]
    if arguments.all and arguments.name:
        words.insert(0, arguments.name)
    if not words or words[0].startswith("-"):
        words.insert(0, str(StepId("ci", target_names(project.config)[0])))
    session, *arguments.passed_on = words
    return str(session)


def _names(arguments: argparse.Namespace, project: Project, flags: Flags) -> list[str]:
    known, given = list(project.config.sources), dict([*flags.pins, *flags.sources])
    if arguments.all and arguments.to:
        raise ConfigError("--to needs the name of one source, in place of --all")
    if not arguments.all and arguments.name not in known:
        what = f"unknown source {arguments.name!r}" if arguments.name else "name a source, or add --all"
        raise ConfigError(f"{what}. {suggest(arguments.name or '', known)}")
    if names := [name for name in (known if arguments.all else [arguments.name]) if name not in given]:
        return names
    raise ConfigError("there is no source to update that --pin and --source do not name")


def _update(name: str, question: Question, options: Options, arguments: argparse.Namespace) -> Result:
    plan = question.plan(question.project, options.progress)
    if not source_in(plan, name):
        unused = f"{question.session} does not use {name}, so it cannot show that an update works"
        if arguments.all:
            return Result(name, 0, [unused])
        raise ConfigError(unused)
    try:
        return Update(name, arguments.to, question, plan, options).run()
    except PipelineError as error:
        if isinstance(error, Cancelled) or not arguments.all:
            raise
        return Result(name, error.exit_code, [f"{name} is not updated: {error}"])
