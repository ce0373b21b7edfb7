"""The `[cache]` table: size limits, and the remote cache."""

import re
from typing import Literal

from pipeline.model.config.base import Seconds, Size, Table

REMOTE_VARIABLE = "PIPELINE_REMOTE_CACHE"
"""Overrides `remote`. The value `off` turns the remote cache off."""
RemoteImages = Literal["public", "all", "none"]


class Cache(Table, frozen=True, kw_only=True):
    """Limits on what is kept between runs, and the cache that machines share."""

    max_size: Size = 20 << 30
    max_workspace_size: Size = 50 << 30
    max_image_size: Size = 50 << 30
    max_history_size: Size = 500 << 20
    remote: str | None = None
    remote_timeout: Seconds = 10
    remote_images: RemoteImages = "public"

    def __post_init__(self) -> None:
        if self.remote is not None:
            check_remote(self.remote)


def check_remote(url: str) -> None:
    """The message does not repeat the URL, which may hold a password."""
    if not re.fullmatch(r"(s3|gs|az)://[\w.-]+(/[^?#\n]*)?|file:///[^?#\n]+", url):
        raise ValueError(
            "the remote cache must be s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or "
            "file:///FOLDER, with no credentials in it"
        )
