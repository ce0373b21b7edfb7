"""The analyze step of pipeline.toml."""

from pipeline.config.base import Step


class AnalyzeStep(Step, frozen=True, kw_only=True, tag="analyze"):
    """Finds which operator calls which, from LLVM bitcode."""
