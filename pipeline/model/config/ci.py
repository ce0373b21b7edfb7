"""The [ci] table of pipeline.toml."""

import re

from pipeline.model.config.base import OneOrMany, Table, Version

REPOSITORY = r"[A-Za-z0-9.-]+(:\d+)?(/[a-z0-9]+([._-]+[a-z0-9]+)*)+"
"""An image repository with its registry, and without a tag."""
REGISTRY_USER, REGISTRY_PASSWORD = "PIPELINE_REGISTRY_USER", "PIPELINE_REGISTRY_PASSWORD"


class Ci(Table, frozen=True, kw_only=True):
    """How the GitHub Actions workflow is rendered, and its jobs are planned."""

    install: str | None = None
    python: Version = "3.12"
    branches: OneOrMany = ("main",)
    targets: OneOrMany = ()
    flags: tuple[str, ...] = ()
    runs_on: OneOrMany = ("ubuntu-latest",)
    registry: str | None = None
    session_prefix: str = ""

    def __post_init__(self) -> None:
        if self.registry is not None and not re.fullmatch(REPOSITORY, self.registry):
            raise ValueError("registry must be a repository in lower case, without a tag, such as ghcr.io/owner/images")
        if not (self.runs_on and self.branches):
            raise ValueError("runs-on and branches cannot be empty")
        if self.install is not None and re.search(r"^\s*(-|$)|https?://[^/\s]+@", self.install):
            raise ValueError("install must be one pip requirement without credentials: it goes into the workflow")
        if not re.fullmatch(r"(\w[\w.-]*)?", self.session_prefix):
            raise ValueError("session-prefix may have only letters, digits, '-', '_' and '.'")
