"""`pipeline bisect`: find the first commit of an upstream, or of the project, at which a session fails."""

import argparse
import sys
from functools import partial

from pipeline.bisect import search
from pipeline.bisect.bisection import RUNS, Bisection, Options, own_folder
from pipeline.bisect.graph import History
from pipeline.bisect.moved_pins import follow_pins
from pipeline.bisect.repositories import commits_named, read_history
from pipeline.bisect.subjects import ProjectSubject, Question, Subject, UpstreamSubject
from pipeline.common.errors import ConfigError, suggest
from pipeline.common.locations import cache_folder
from pipeline.common.masking import mask_urls
from pipeline.common.progress import Progress
from pipeline.model.flags import Flags, add_run_flags, assignment, positive
from pipeline.planning.loading import find, rebased
from pipeline.storage.store import Store

_REFUSED = ("dry_run", "shell_on_failure", "update_expected", "verify_cache")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sessions", nargs=1, metavar="SESSION", help="the session that fails, such as test-cpu")
    what = "bisect this upstream, not the project. NAME=PATH uses a local checkout, as in a run"
    add("--source", dest="named", action="append", default=[], metavar="NAME", help=what)
    add("--good", metavar="REF", help="a commit that passes (default for an upstream: the one that the project uses)")
    add("--bad", metavar="REF", default="HEAD", help="a commit that fails (default: HEAD)")
    add("--skip", action="append", default=[], metavar="REF", help="do not test this commit, or this range A..B")
    add("--first-parent", action="store_true", help="test only the main line, not the branches merged into it")
    add(
        "--carry", action="append", default=[], metavar="PATH", help="put this file, such as a new test, in each commit"
    )
    what = "how often the answer and its parent are run (default: %(default)s)"
    add("--runs", type=positive, default=RUNS, metavar="N", help=what)
    add("--restart", action="store_true", help="forget the results of an interrupted bisection")
    add_run_flags(parser, local_sources=False)
    parser.epilog = "Other arguments, such as `-k expr` or a test's path, go to the test runner."


def run(arguments: argparse.Namespace) -> int:
    source, arguments.sources = _split_sources(arguments.named)
    flags, project, store = Flags.from_arguments(arguments), find(arguments.config), Store(cache_folder())
    if refused := [name for name in _REFUSED if getattr(flags, name)]:
        raise ConfigError(f"--{refused[0].replace('_', '-')} cannot be used in a bisection")
    progress = Progress(lambda text: print(mask_urls(text), file=sys.stderr, flush=True))
    with (
        own_folder(project.root) as folder,
        store.in_use(),
        rebased(project, flags.rebase_onto, store, progress) as project,
    ):
        question = Question(project, arguments.sessions[0], flags, store)
        options = Options(folder, progress, arguments.runs, arguments.restart, arguments.first_parent)
        if source is None:
            return _bisect(ProjectSubject(folder / "project", question, progress), options, arguments)
        if source not in project.config.sources:
            raise ConfigError(f"--source: unknown source {source!r}. {suggest(source, project.config.sources)}")
        return _bisect(
            UpstreamSubject(source, question, question.plan(project, progress), progress), options, arguments
        )


def _split_sources(words: list[str]) -> tuple[str | None, list[tuple[str, str]]]:
    """The source to bisect, and the local checkouts."""
    bare = list(dict.fromkeys(word for word in words if "=" not in word[1:]))
    if bare[1:]:
        raise ConfigError(f"--source: only one source can be bisected at a time, not {' and '.join(bare)}")
    try:
        return next(iter(bare), None), [assignment(word) for word in words if word not in bare]
    except argparse.ArgumentTypeError as error:
        raise ConfigError(f"--source: {error}") from None


def _history(subject: Subject, arguments: argparse.Namespace) -> History:
    bad = subject.resolve(arguments.bad, "--bad")
    good = subject.default_good() if arguments.good is None else subject.resolve(arguments.good, "--good")
    history = read_history(subject.repository, good, bad, first_parent=arguments.first_parent)
    if not history.parents:
        raise ConfigError(f"--good ({good[:12]}) contains --bad ({bad[:12]}). The good commit must be the older one.")
    return history


def _bisect(subject: Subject, options: Options, arguments: argparse.Namespace) -> int:
    history, resolve = _history(subject, arguments), partial(subject.resolve, flag="--skip")
    skipped = [commit for each in arguments.skip for commit in commits_named(subject.repository, each, resolve)]
    for path in arguments.carry:
        if not subject.carry(path, history.bad):
            where = f"{subject.source} at --bad" if subject.source else "the project"
            raise ConfigError(f"--carry: {where} has no {path}")
    bisection = Bisection(subject, history, options, skipped)
    conclusion = bisection.run()
    text = "\n".join(bisection.describe(conclusion))
    if isinstance(conclusion, search.WrongEnd):
        flag = "--bad" if conclusion.commit == history.bad else "--good"
        raise ConfigError("\n".join([f"{flag}: {text}", *bisection.advice(conclusion)]))
    print(text, flush=True)
    if not isinstance(conclusion, search.Found):
        return 1
    if isinstance(subject, ProjectSubject) and (parents := history.parents[conclusion.commit]):
        for line in follow_pins(subject, conclusion.commit, parents[0], options):
            print(line, flush=True)
    print(conclusion.commit)
    return 0
