"""The flags of `pipeline repro`."""

from dataclasses import dataclass, field
from pathlib import Path

from pipeline.common.registry import RUNTIMES


@dataclass(frozen=True, kw_only=True)
class ReplayOptions:
    only_failed: bool = False
    edits: bool = False
    shell: bool = False
    runtime: str = RUNTIMES.default
    imports: list[Path] = field(default_factory=list)

    allow_network: bool = False
    allow_credentials: bool = False
    """Pass on the user's credentials for the package index and the proxies."""
    secrets: list[str] = field(default_factory=list)
    mounts: dict[str, Path] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    base: str | None = None
