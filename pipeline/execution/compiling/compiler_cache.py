"""ccache in a step's workspace: its settings and its statistics."""

import os
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from pipeline.common.errors import WorkFailed
from pipeline.common.locations import ROOT
from pipeline.execution.workspaces.own_code import CORE
from pipeline.execution.workspaces.workspace import Workspace
from pipeline.model.record import BuiltImage
from pipeline.model.trees import digest_of
from pipeline.storage.files import open_inside, real_folder
from pipeline.storage.pruning import COMPILER_SHARE
from pipeline.storage.store import Store

_LOG = "scratch/ccache.log"
_BORROWED = "borrowed-ccache"
_ENTRY = re.compile(r"([0-9a-f]/)+\w{20,}")


_PART_OF_PYTHON = re.compile(
    r"python|conda:(python(_abi|-freethreading|-gil)?|cpython|pip|setuptools|wheel|packaging|bzip2|ca-certificates|icu"
    r"|ncurses|openssl|readline|tk|tzdata|xz(-.*)?|zstd|ld_impl_.*|_openmp_mutex|_libgcc_mutex"
    r"|lib(expat|ffi|gcc(-ng)?|gomp|lzma(-devel)?|mpdec|nsl|python|sqlite|stdcxx(-ng)?|uuid|xcrypt|zlib))"
)
"""An interpreter and what conda-forge installs with it. None of it compiles, so cells for all Pythons share objects."""


def _exact_settings(agent: str) -> dict[str, str]:
    """The variables that make a hit equal a compile. `agent` is the path of pipeline/agent where ccache runs."""
    return {
        # These two modes look only at the headers that the last compile read, and miss a new one that hides another.
        "CCACHE_NODIRECT": "1",
        "CCACHE_NODEPEND": "1",
        "CCACHE_PREFIX_CPP": f"/bin/sh {agent}/ccache_preprocess.sh",
        "CCACHE_COMPILERCHECK": f"/bin/sh {agent}/ccache_check_compiler.sh %compiler%",
        # The defaults, so that one project's `ccache --set-config` does not loosen the cache for all the others.
        "CCACHE_CPP2": "1",
        "CCACHE_SLOPPINESS": "",
    }


def toolchain(image: BuiltImage) -> str:
    """ccache hashes the compiler's driver alone, not the programs that it starts, such as cc1plus, as and ptxas."""
    tools = {name: v for name, v in image.packages.items() if not name.startswith("pip:") or "nvidia-" in name}
    return digest_of({name: v for name, v in tools.items() if not _PART_OF_PYTHON.fullmatch(name)})[:16]


def link_entries(lender: Store, borrower: Store) -> Path | None:
    """Link each entry of one compiler cache into another. Returns the folder that steps must have, read-only.

    ccache cannot use a read-only folder as its own: it stores each hit of its remote storage there, or fails.
    """
    if not (folder := lender.folder / "ccache").is_dir():
        return None
    for parent, _, names in os.walk(folder):  # Unlike our `walk`, it bears files that a running build removes.
        for path in (Path(parent, name).relative_to(folder) for name in names):
            if _ENTRY.fullmatch(str(path)):
                link = real_folder(borrower.folder, f"ccache/{path.parent}") / path.name
                with suppress(FileExistsError):
                    link.symlink_to(f"{ROOT}/{_BORROWED}/{path}")
    return folder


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
            "CCACHE_NAMESPACE": toolchain(workspace.template.image),
            "CCACHE_TEMPDIR": f"{ROOT}/scratch",
            "CCACHE_MAXSIZE": f"{max(run.cache_limit // COMPILER_SHARE >> 10, 1)}Ki",
            **_exact_settings(f"{ROOT}/agent/{CORE}"),
        }
    )
    if " " in str(workspace.root) and not run.plan.runtime_type.in_container:  # ccache would split the commands there.
        workspace.set({"CCACHE_DISABLE": "1"})


def hits_and_misses(root: Path) -> tuple[int, int] | None:
    """Of the step whose workspace is at `root`. None if ccache looked nothing up."""
    with suppress(OSError, WorkFailed), open_inside(root, root / _LOG) as file:
        counts = Counter(line.strip() for line in file if not line.startswith(b"#"))
        hits = counts[b"direct_cache_hit"] + counts[b"preprocessed_cache_hit"]
        return (hits, counts[b"cache_miss"]) if hits or counts[b"cache_miss"] else None
    return None
