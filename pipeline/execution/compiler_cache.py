"""ccache in a step's workspace: its settings and its statistics."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

from pipeline.common.errors import WorkFailed
from pipeline.common.locations import ROOT
from pipeline.execution.workspace import Workspace
from pipeline.storage.files import open_inside, real_folder
from pipeline.storage.pruning import COMPILER_SHARE

_LOG = "scratch/ccache.log"


def set_up(workspace: Workspace, *, shared: bool) -> None:
    """Give the workspace the cache that all projects share, or else one of its own."""
    run = workspace.run
    if shared:
        workspace.mount(real_folder(run.store.folder, "ccache"), "shared-ccache", writable=True)
    workspace.set(
        {
            "CCACHE_DIR": f"{ROOT}/{'shared-ccache' if shared else 'ccache'}",
            "CCACHE_STATSLOG": f"{ROOT}/{_LOG}",
            "CCACHE_COMPILERCHECK": "content",
            "CCACHE_TEMPDIR": f"{ROOT}/scratch",
            "CCACHE_MAXSIZE": f"{max(run.cache_limit // COMPILER_SHARE >> 10, 1)}Ki",
        }
    )


def hits_and_misses(root: Path) -> tuple[int, int] | None:
    """Of the step whose workspace is at `root`. None if ccache looked nothing up."""
    with suppress(OSError, WorkFailed), open_inside(root, root / _LOG) as file:
        counts = Counter(line.strip() for line in file if not line.startswith(b"#"))
        hits = counts[b"direct_cache_hit"] + counts[b"preprocessed_cache_hit"]
        return (hits, counts[b"cache_miss"]) if hits or counts[b"cache_miss"] else None
    return None
