"""Reading the history to bisect: an upstream's from its mirror, and the project's from its checkout."""

import re
from collections.abc import Callable
from pathlib import Path

from pipeline.bisect.graph import History
from pipeline.common.errors import ConfigError
from pipeline.sources.git import commit_of
from pipeline.sources.host_git import HostGit
from pipeline.sources.mirrors import Mirror
from pipeline.sources.pin_files import parse_ref


def fetch_commit(mirror: Mirror, revision: str, flag: str) -> str:
    """`revision` is a ref as in a pin file, optionally followed by git's `~N` and `^N`."""
    name, steps_back = re.findall(r"(?s)\A(.*?)((?:[~^]\d*)*)\Z", revision)[0]
    pin = parse_ref(name, flag)
    fetched = mirror.fetch(pin.ref or f"refs/pull/{pin.pull_request}/head")
    if commit := commit_of(mirror.path, fetched + steps_back):
        return commit
    raise ConfigError(f"{flag}: there is no commit {revision!r}")


def read_history(repository: Path, good: str, bad: str, *, first_parent: bool) -> History:
    if not (git := HostGit(repository)).merge_base(good, bad, with_exceptions=False):
        raise ConfigError(
            f"{good[:12]} and {bad[:12]} have no history in common. If this is a shallow clone, deepen it."
        )
    listing = git.rev_list(
        bad, f"^{good}", "--", topo_order=True, reverse=True, parents=True, first_parent=first_parent
    )
    lines = map(str.split, listing.splitlines())
    return History(good, bad, {commit: parents[:1] if first_parent else parents for commit, *parents in lines})


def commits_named(repository: Path, revisions: str, resolve: Callable[[str], str]) -> list[str]:
    """One commit, or git's range `A..B`."""
    older, dots, newer = revisions.partition("..")
    return (
        HostGit(repository).rev_list(resolve(newer), f"^{resolve(older)}", "--").split() if dots else [resolve(older)]
    )


def title(repository: Path, commit: str, digits: int = 12) -> str:
    """The hash and the subject, without characters that a terminal would obey."""
    subject = HostGit(repository).log(commit, "--", n=1, no_show_signature=True, format="%s")
    return f"{commit[:digits]} {''.join(each if each.isprintable() else '?' for each in subject)}"
