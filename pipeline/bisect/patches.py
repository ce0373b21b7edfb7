"""Finding the upstream commit at which a patch stops applying. It runs on the host, and builds nothing."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from pipeline.agent import patching
from pipeline.bisect import search
from pipeline.bisect.graph import History
from pipeline.bisect.repositories import read_history, title
from pipeline.common.errors import ConfigError
from pipeline.common.progress import Progress
from pipeline.model.plan import Patch, SourcePlan
from pipeline.sources.carrying import carry, open_upstream
from pipeline.sources.mirrors import Mirror
from pipeline.sources.resolve import Resolver
from pipeline.storage.store import Store


def first_failures(source: SourcePlan, failing: Sequence[Patch], since: str, store: Store) -> Iterator[str]:
    """A line for each patch that fails on the resolved source. Only the upstream's main line is searched."""
    repository = Mirror(source.url, store, Progress()).path
    history = read_history(repository, since, source.commit, first_parent=True)
    if not history.parents:
        raise ConfigError(
            f"--bisect: {source.commit[:12]} has no commit that {since[:12]} lacks. Give an older --good."
        )
    series = source.patches[: source.patches.index(failing[-1]) + 1]

    @cache
    def failures(commit: str) -> set[Patch] | None:
        at_commit = _at(commit, source, series, store)
        return _failing_patches(at_commit, store) if at_commit else None

    for patch in failing:
        match _search(history, patch, failures):
            case search.Found(commit):
                yield f"{patch.name} stops applying at {title(repository, commit)}"
            case search.Range(commits):
                candidates = ", ".join(commit[:12] for commit in commits)
                yield f"{patch.name} stops applying at one of {candidates}: their submodules cannot be fetched"
            case search.WrongEnd(commit, "good"):
                yield f"{patch.name} applies at {commit[:12]}, but not with the checkout's uncommitted changes"
            case search.WrongEnd(commit, "skip"):
                yield f"{patch.name} cannot be tried at {commit[:12]}: its submodules cannot be fetched"
            case search.WrongEnd(commit) | search.FixedInBetween(commit):
                yield f"{patch.name} does not apply at {title(repository, commit)} either"


def first_conflict(source: SourcePlan, patch: Patch, since: str, store: Store) -> str | None:
    """The commit from which a three-way merge cannot carry the patch, if there is one. A merge is searched too."""
    repository = Mirror(source.url, store, Progress()).path
    series = source.patches[: source.patches.index(patch) + 1]

    @cache
    def conflicting(commit: str) -> set[Patch] | None:
        at_commit = _at(commit, source, series, store)
        return {each.patch for each in carry(at_commit, store) if each.outcome == "conflict"} if at_commit else None

    try:
        history = read_history(repository, since, source.commit, first_parent=True)
    except ConfigError:  # They have no history in common.
        return None
    if not (history.parents and isinstance(found := _search(history, patch, conflicting), search.Found)):
        return None
    merged = read_history(repository, history.parents[found.commit][0], found.commit, first_parent=False)
    return (inner if isinstance(inner := _search(merged, patch, conflicting), search.Found) else found).commit


def _search(history: History, patch: Patch, failures: Callable[[str], set[Patch] | None]) -> search.Conclusion:
    seen: list[search.Observation] = []
    while isinstance(step := search.advance(history, seen), search.Probe):
        failed = failures(step.commit)
        seen.append(search.Observation(step.commit, "skip" if failed is None else "bad" if patch in failed else "good"))
    return step


def _at(commit: str, source: SourcePlan, series: tuple[Patch, ...], store: Store) -> SourcePlan | None:
    """None if the commit names a submodule that no longer exists."""
    try:
        at_commit = SourcePlan(url=source.url, ref=commit, submodules=source.submodules, patches=series)
        return Resolver(store, Progress()).resolve(at_commit)
    except ConfigError:
        return None


def _failing_patches(source: SourcePlan, store: Store) -> set[Patch]:
    with store.temporary() as folder:
        upstream = open_upstream(source, folder, store)
        return {p for p in source.patches if patching.apply(upstream, store.read(p.digest), p.strip)[0] == "failed"}
