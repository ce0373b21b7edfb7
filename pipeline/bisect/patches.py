"""Finding the upstream commit at which a patch stops applying. It runs on the host, and builds nothing."""

from collections.abc import Iterator, Sequence

from pipeline.agent import patching
from pipeline.bisect import search
from pipeline.bisect.repositories import read_history, title
from pipeline.common.errors import ConfigError
from pipeline.common.progress import Progress
from pipeline.model.plan import Patch, SourcePlan
from pipeline.sources.editing import open_upstream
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
    failures: dict[str, set[Patch] | None] = {} if source.edits else {source.commit: set(failing)}
    for patch in failing:
        while True:
            seen = [
                search.Observation(commit, "skip" if failed is None else "bad" if patch in failed else "good")
                for commit, failed in failures.items()
            ]
            if not isinstance(step := search.advance(history, seen), search.Probe):
                break
            at_commit = SourcePlan(url=source.url, ref=step.commit, submodules=source.submodules, patches=series)
            failures[step.commit] = _failing_patches(at_commit, store)
        match step:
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


def _failing_patches(source: SourcePlan, store: Store) -> set[Patch] | None:
    """None if the commit names a submodule that no longer exists."""
    try:
        source = Resolver(store, Progress()).resolve(source)
    except ConfigError:
        return None
    with store.temporary() as folder:
        upstream = open_upstream(source, folder, store)
        return {p for p in source.patches if patching.apply(upstream, store.read(p.digest), p.strip)[0] == "failed"}
