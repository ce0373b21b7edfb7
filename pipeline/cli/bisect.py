"""`pipeline bisect`: find the first commit of an upstream, or of the project, at which a session fails."""

import argparse
import signal
import sys
from functools import partial
from pathlib import Path

from pipeline.bisect import search
from pipeline.bisect.bisection import Bisection
from pipeline.bisect.graph import History
from pipeline.bisect.journal import Journal
from pipeline.bisect.probing import Prober
from pipeline.bisect.repositories import commits_named, read_history
from pipeline.bisect.subjects import ProjectSubject, Question, Subject, UpstreamSubject
from pipeline.common.errors import Cancelled, ConfigError, MachineError
from pipeline.common.locations import cache_folder
from pipeline.common.masking import mask_urls
from pipeline.common.progress import Progress
from pipeline.model.flags import Flags, add_run_flags, assignment, positive
from pipeline.planning.loading import find, rebased
from pipeline.reports.console import shown
from pipeline.storage.locks import locked_if_free
from pipeline.storage.ownership import remove_scratch
from pipeline.storage.run_folders import state_folder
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
        "--runs", type=positive, default=3, metavar="N", help="how often the answer and its parent are run (default: 3)"
    )
    add("--restart", action="store_true", help="forget the results of an interrupted bisection")
    add_run_flags(parser, local_sources=False)
    parser.epilog = "Other arguments, such as `-k expr` or a test's path, go to the test runner."


def run(arguments: argparse.Namespace) -> int:
    source, arguments.sources = _split_sources(arguments.named)
    flags, project, store = Flags.from_arguments(arguments), find(arguments.config), Store(cache_folder())
    for name in (name for name in _REFUSED if getattr(flags, name)):
        raise ConfigError(f"--{name.replace('_', '-')} cannot be used in a bisection")
    progress = Progress(lambda text: print(mask_urls(text), file=sys.stderr, flush=True))
    state = state_folder(project.root)
    with locked_if_free(state / "locks/pipeline-bisect") as free:
        if not free:
            raise MachineError("another bisection is running in this checkout. Try again when it has ended.")
        with store.in_use(), rebased(project, flags.rebase_onto, store, progress) as project:
            question, folder = Question(project, arguments.sessions[0], flags, store), state / "bisect"
            subject: Subject
            if source is None:
                subject = ProjectSubject(folder / "project", question, progress)
            else:
                subject = UpstreamSubject(source, question, progress)
            return _bisect(question, subject, folder, arguments, progress)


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


def _bisect(
    question: Question, subject: Subject, folder: Path, arguments: argparse.Namespace, progress: Progress
) -> int:
    history, resolve = _history(subject, arguments), partial(subject.resolve, flag="--skip")
    skipped = [commit for each in arguments.skip for commit in commits_named(subject.repository, each, resolve)]
    file = folder / f"journal-{subject.identity[:16]}.json"
    journal = Journal() if arguments.restart else Journal.read(file)
    progress.log(f"bisecting {len(history.parents)} commits. Logs: {shown(folder / 'runs/latest/logs')}")
    if journal.trials:
        progress.log(f"resuming after {len(journal.trials)} runs. --restart would forget them.")
    bisection = Bisection(subject.repository, history, journal, skipped)
    # A script's background job starts with SIGINT ignored. Each probe obeys it, so the time between them must too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        conclusion = bisection.run(Prober(question, subject, journal, folder, progress), arguments.runs, file, progress)
    except (Cancelled, MachineError, KeyboardInterrupt):
        progress.log("The same command resumes the bisection. --skip REF leaves a commit out.")
        raise
    remove_scratch(folder.parent, file)
    print("\n".join(bisection.describe(conclusion)))
    return 0 if isinstance(conclusion, search.Found) else 1
