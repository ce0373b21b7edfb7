"""Every failure that a user should see: one class for each exit code."""

from collections.abc import Iterable


class PipelineError(Exception):
    """A failure whose message says what happened and, where we know it, what to do."""

    exit_code = 1


class WorkFailed(PipelineError):
    """The project's own work failed: a patch, build, test or check."""

    exit_code = 1


class ConfigError(PipelineError):
    """The configuration, an argument or an input file is wrong."""

    exit_code = 2


class MachineError(PipelineError):
    """The machine failed: engine, network, disk or a missing GPU."""

    exit_code = 3


class TransientError(MachineError):
    """A network or engine fault that another attempt may not meet. Nothing else is retried."""

    retry_after = 0.0
    """The seconds for which the server asked us to wait."""


class Cancelled(PipelineError):
    """The run was told to stop."""

    exit_code = 130


class InternalError(PipelineError):
    """A bug in nox-pipeline."""

    exit_code = 70


def as_failure(error: BaseException) -> PipelineError:
    if isinstance(error, PipelineError):
        return error
    if isinstance(error, OSError):
        return MachineError(str(error))
    import traceback

    advice = "a bug in nox-pipeline. Please report it, with this traceback and the output of `pipeline --version`:"
    return InternalError("\n".join([advice, "".join(traceback.format_exception(error)).rstrip()]))


def suggest(word: str, choices: Iterable[str]) -> str:
    """The sentence that follows "unknown ...": the near spelling, or else what there is."""
    import difflib

    known = sorted(choices)
    if near := difflib.get_close_matches(word, known, n=1):
        return f"Did you mean {near[0]!r}?"
    return f"Choose from: {', '.join(known)}." if known else "None is defined."
