from pipeline.model.config.base import RelativePath, Step


class CountStep(Step, frozen=True, kw_only=True, tag="count"):
    """Counts the lines of a file."""

    file: RelativePath
