"""The [ci] table of pipeline.toml."""

from pipeline.config.base import Table


class Ci(Table, frozen=True, kw_only=True):
    """How the GitHub Actions workflow is rendered."""

    registry: str | None = None
