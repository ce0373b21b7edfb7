"""Where things are: shipped data, the user's cache, and the fixed paths inside a container."""

import os
from pathlib import Path

PACKAGE = Path(__file__).parents[1]

# A wheel carries images/ and templates/ under data/; a checkout has them at its top level.
DATA = PACKAGE / "data" if (PACKAGE / "data").is_dir() else PACKAGE.parent

STATE = ".pipeline"
"""The one folder of a user's checkout that we write to."""

ROOT = "/pipeline"
"""Where a step's workspace is mounted. The host runtime maps this prefix to the workspace itself."""


def cache_folder() -> Path:
    if chosen := os.environ.get("PIPELINE_CACHE_DIR"):
        return Path(chosen).expanduser().resolve()
    import platformdirs

    return platformdirs.user_cache_path("nox-pipeline")
