"""The compiler cache of agent/compile_cache.py in a step's workspace: its settings and its statistics."""

import os
import re
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

from pipeline.agent.compile_cache import ENTRY, HIT, LIMIT_VARIABLE, MISS, NOT_STORED, SWITCHED_ON, TOOLS_VARIABLE
from pipeline.common.errors import WorkFailed
from pipeline.common.locations import ROOT
from pipeline.common.wording import first_lines
from pipeline.execution.workspaces.own_code import CORE, agent_files
from pipeline.execution.workspaces.workspace import Workspace
from pipeline.model.record import BuiltImage
from pipeline.model.trees import digest_of
from pipeline.storage.files import read_inside, real_folder, remove
from pipeline.storage.pruning import COMPILER_SHARE
from pipeline.storage.store import Store

_LOG = "scratch/ccache.log"
_MOST_REASONS = 5
_BORROWED = "borrowed-ccache"
_ENTRY = re.compile(r"([0-9a-f]/)+\w{20,}")


_PART_OF_PYTHON = re.compile(
    r"python|conda:(python(_abi|-freethreading|-gil)?|cpython|pip|setuptools|wheel|packaging|bzip2|ca-certificates|icu"
    r"|ncurses|openssl|readline|tk|tzdata|xz(-.*)?|zstd|ld_impl_.*|_openmp_mutex|_libgcc_mutex"
    r"|lib(expat|ffi|gcc(-ng)?|gomp|lzma(-devel)?|mpdec|nsl|python|sqlite|stdcxx(-ng)?|uuid|xcrypt|zlib))"
)
"""An interpreter and what conda-forge installs with it. None of it compiles, so cells for all Pythons share objects."""


def toolchain(image: BuiltImage) -> str:
    """Images that share this name are likely to share compiles."""
    tools = {name: v for name, v in image.packages.items() if not name.startswith("pip:") or "nvidia-" in name}
    return digest_of({name: v for name, v in tools.items() if not _PART_OF_PYTHON.fullmatch(name)})[:16]


def link_entries(lender: Store, borrower: Store) -> Path | None:
    """Link each entry of one compiler cache into another. Returns the folder that steps must have, read-only."""
    if not (folder := lender.folder / "ccache").is_dir():
        return None
    for parent, _, names in os.walk(folder):  # Unlike our `walk`, it bears files that a running build removes.
        for path in (Path(parent, name).relative_to(folder) for name in names):
            if _ENTRY.fullmatch(str(path)):
                link = real_folder(borrower.folder, f"ccache/{path.parent}") / path.name
                with suppress(FileExistsError):
                    link.symlink_to(f"{ROOT}/{_BORROWED}/{path}")
    return folder


def tools_folder(workspace: Workspace) -> str:
    """Where the workspace keeps the agent's C programs, built for this image, and their notes about files."""
    name = digest_of([workspace.template.image.id, agent_files(workspace.run.store)])[:16]
    for other in real_folder(workspace.root, "watcher").iterdir():
        if other.name != name:
            remove(other)
    real_folder(workspace.root, f"watcher/{name}")
    return f"watcher/{name}"


def set_up(workspace: Workspace, *, shared: bool) -> None:
    """Give the workspace the cache that all projects share, or else one of its own."""
    run = workspace.run
    if shared:
        workspace.mount(real_folder(run.store.folder, "ccache"), "shared-ccache", writable=True)
    if shared and run.borrowed_ccache:
        workspace.mount(run.borrowed_ccache, _BORROWED)
    workspace.set(
        {
            "CCACHE_DIR": f"{ROOT}/{'shared-ccache' if shared else 'ccache'}",
            "CCACHE_STATSLOG": f"{ROOT}/{_LOG}",
            "CCACHE_DISABLE": SWITCHED_ON,
            TOOLS_VARIABLE: f"{ROOT}/{tools_folder(workspace)}",
            LIMIT_VARIABLE: str(run.cache_limit // COMPILER_SHARE),
        }
    )
    if workspace.in_container:  # On the host, ccache would split a path with a space.
        workspace.set({"CCACHE_PREFIX": f"/bin/sh {ROOT}/agent/{CORE}/launcher.sh"})


def _log_lines(root: Path) -> list[str]:
    with suppress(OSError, WorkFailed):
        return os.fsdecode(read_inside(root, root / _LOG)).splitlines()
    return []


def hits_and_misses(root: Path) -> tuple[int, int] | None:
    """Of the step whose workspace is at `root`. None if nothing was looked up."""
    counts = Counter(_log_lines(root))
    hits = counts[HIT] + counts["preprocessed_cache_hit"]  # ccache's, where the user asks for it.
    return (hits, counts[MISS]) if hits or counts[MISS] else None


def why_not_stored(root: Path) -> list[str]:
    """A line for each of the most frequent reasons why a compile will miss again."""
    sources, source = defaultdict[str, list[str]](list), "compiles"
    for line in _log_lines(root):
        if line.startswith("# "):
            source = os.path.basename(line[2:])
        elif line.startswith(NOT_STORED):
            sources[line.removeprefix(NOT_STORED)].append(source)
    frequent = sorted(sources.items(), key=lambda item: -len(item[1]))[:_MOST_REASONS]
    return [f"not in the compiler cache: {', '.join(first_lines(sorted({*s}), 3))}: {reason}" for reason, s in frequent]


def used_entries(root: Path) -> set[str]:
    """The names of the entries that the step has stored or used so far."""
    return {match[1] for line in _log_lines(root) if (match := re.fullmatch(ENTRY + "([0-9a-f]{64})", line))}
