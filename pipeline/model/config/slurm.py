"""The [slurm] table of pipeline.toml."""

from pipeline.model.config.base import OneOrMany, Positive, Table

_OURS = ("--array", "--chdir", "--clusters", "--export", "--job-name", "--output", "--test-only", "--wait", "--wrap")


class Slurm(Table, frozen=True, kw_only=True):
    """How `--on slurm` submits jobs."""

    all_jobs: OneOrMany = ()
    options: dict[str, OneOrMany] = {}
    attempts: Positive = 3

    def __post_init__(self) -> None:
        for option in (option for options in (self.all_jobs, *self.options.values()) for option in options):
            name = option.partition("=")[0]
            if not name.startswith("--") or " " in name:
                raise ValueError(f'write each of sbatch\'s options as one "--name=value", not as {option!r}')
            if name in _OURS:
                raise ValueError(f"{name} cannot be set: nox-pipeline could then not run or find its jobs")
