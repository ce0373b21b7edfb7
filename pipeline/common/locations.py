"""Where things are: shipped data, the user's cache, and the fixed paths inside a container."""

import os
from contextlib import suppress
from pathlib import Path

PACKAGE = Path(__file__).parents[1]

# A wheel carries images/ and templates/ under data/; a checkout has them at its top level.
DATA = PACKAGE / "data" if (PACKAGE / "data").is_dir() else PACKAGE.parent

CONFIG = "pipeline.toml"

STATE = ".pipeline"
"""The one folder of a user's checkout that we write to."""

STATE_VARIABLE = "PIPELINE_STATE_DIR"
"""Names another folder for a run to write to, so that a cluster's jobs can share one checkout."""

ROOT = "/pipeline"
"""Where a step's workspace is mounted. The host runtime maps this prefix to the workspace itself."""

CACHE_MARKER = ".nox-pipeline-cache"
_IN_A_CACHE = (
    *("blobs", "caches", "ccache", "downloads", "environments", "hosts", "images", "layers", "lock", "locks"),
    *("mirrors", "mounts", "projects", "remote-ccache", "results", "templates", "tmp", "workspaces", "written"),
)


def nearest_project() -> Path:
    """The first folder with a pipeline.toml from the current one upwards, or else the current one."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / CONFIG).exists()), here)


def cache_folder(*, create: bool = True) -> Path:
    """If the chosen folder holds other things, the cache is a folder in there. Readers need not `create` it."""
    if chosen := os.environ.get("PIPELINE_CACHE_DIR"):
        folder = Path(chosen).expanduser().resolve()
    else:
        import platformdirs

        folder = platformdirs.user_cache_path("nox-pipeline")
    with suppress(OSError):  # Whoever needs to write there reports it.
        while not _may_be_cache(folder):
            folder /= "nox-pipeline"
        if create and not (folder / CACHE_MARKER).exists():
            _mark_as_cache(folder)
    return folder


def _may_be_cache(folder: Path) -> bool:
    """Whether it is new, empty, marked, or a cache from before there were markers."""
    names = set(os.listdir(folder)) if folder.exists() else set()
    if not names or CACHE_MARKER in names or names >= {"lock", "blobs", "templates"}:
        return True
    return any(folder.glob(f"blobs/??/{'[0-9a-f]' * 62}"))


def _mark_as_cache(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / CACHE_MARKER).touch()
    # In a checkout, its files must not become inputs. An older cache may share its folder with the user's files.
    ours = [CACHE_MARKER, ".gitignore", *_IN_A_CACHE]
    with suppress(FileExistsError), open(folder / ".gitignore", "x") as file:
        file.write("*\n" if set(os.listdir(folder)) <= set(ours) else "".join(f"/{name}\n" for name in ours))
