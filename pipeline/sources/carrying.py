"""Carries a patch series to a commit of its upstream, for the edit checkout, a bisection and an update alike.

This runs on the host, with the agent's own patching code, in a git index that no container ever sees.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from pipeline.agent import patching
from pipeline.agent.git import GitError
from pipeline.agent.repository import LocalRepository
from pipeline.agent.upstream import Upstream
from pipeline.model.plan import Patch, SourcePlan
from pipeline.sources import conflicts, patch_headers
from pipeline.sources.git import GitFailed, split_nul
from pipeline.sources.specs import patch_spec
from pipeline.storage.store import Store

DIFF_OPTIONS = ("--patch", "--binary", "--find-renames")
"""With these, `git diff-tree` gives a patch file's diff."""


@dataclass(frozen=True)
class Carried:
    patch: Patch
    outcome: Literal["applied", "contained", "merged", "conflict"]
    """`contained` if the upstream has its changes, and `merged` if it took a three-way merge."""
    detail: str
    """For `merged` and `conflict`: why it does not apply as it is."""
    sides: conflicts.Sides | None = None
    diff: bytes = b""
    """What it changes at this commit."""
    paths: tuple[str, ...] = ()
    """The files in that diff."""

    def rewritten(self, store: Store) -> bytes:
        """The patch file for this commit."""
        return patch_headers.with_diff(store.read(self.patch.digest), self.diff)


def open_upstream(source: SourcePlan, folder: Path, store: Store) -> Upstream:
    spec = patch_spec(source, lambda name: str(store.folder / "mirrors" / name), store.path)
    return Upstream(LocalRepository(folder), spec)


def carry_each(upstream: Upstream, patches: Sequence[Patch], store: Store) -> Iterator[Carried]:
    """Put the patches into the upstream's index, one for each item. One that conflicts is left out."""
    repository = upstream.repository
    for patch in patches:
        data, before = store.read(patch.digest), repository.git("write-tree")
        outcome, detail = patching.apply(upstream, data, patch.strip)
        if outcome == "contained":
            yield Carried(patch, "contained", detail)
            continue
        sides = conflicts.prepare(upstream, patch, data) if outcome == "failed" else None
        if sides and not sides.is_clean:
            yield Carried(patch, "conflict", detail, sides)
            continue
        upstream.write(sides.after if sides else {})
        trees = before, repository.git("write-tree")
        diff = repository.git_bytes("diff-tree", *DIFF_OPTIONS, *trees)
        paths = split_nul(repository.git("diff-tree", "-r", "-z", "--name-only", *trees))
        if sides and not diff:
            yield Carried(patch, "contained", "a three-way merge changes nothing")
        else:
            yield Carried(patch, "merged" if sides else "applied", detail, sides, diff, tuple(paths))


def carry(source: SourcePlan, store: Store) -> list[Carried]:
    """What becomes of each patch of a resolved source."""
    try:
        with store.temporary() as folder:
            return list(carry_each(open_upstream(source, folder, store), source.patches, store))
    except GitError as error:
        raise GitFailed.from_output(f"git failed: {error}") from None


def carried_patches(source: SourcePlan, store: Store) -> tuple[Patch, ...] | None:
    """The series in a form that applies to the resolved source, or None if a patch conflicts."""
    patches = []
    for each in carry(source, store):
        if each.outcome == "conflict":
            return None
        if each.outcome == "merged":
            patches.append(replace(each.patch, digest=store.add_bytes(each.rewritten(store)), strip=1))
        elif each.outcome == "applied":
            patches.append(each.patch)
    return tuple(patches)
