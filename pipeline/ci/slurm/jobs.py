"""What Slurm is told of a job: its options, and a script that hands in the job's result at most once."""

import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline import devices
from pipeline.ci.matrix import FILE, CiJob
from pipeline.common.errors import MachineError
from pipeline.common.locations import STATE_VARIABLE
from pipeline.model.config.slurm import Slurm
from pipeline.model.plan import Job, Plan
from pipeline.steps.testing import durations

_OWN_MEBIBYTES = 512
"""What a job needs besides its step's `memory`."""

# Slurm may run a job again while its first try goes on, on a node that it has given up. Each try therefore has its own
# folder, and renames its export when it has a verdict. Only the first rename can succeed.
_SCRIPT = """#!/bin/bash
case $SLURM_ARRAY_TASK_ID in
{cases}
esac
work={work}
[ ! -e "$work/jobs/$name" ] || exit 0
mkdir -p "$work/tries" && try=$(mktemp -d "$work/tries/$name.XXXXXX") && cd {cwd} || exit
trap 'stopped=yes' TERM INT HUP
{variable}=$try {pipeline} "$@" --export "$try/export"
code=$?
[ -n "$stopped" ] || [ $code -ge 128 ] || [ $code = {retried} ] || mv -T "$try/export" "$work/jobs/$name"
rm -rf "$try/work"
exit $code
"""


@dataclass(frozen=True)
class JobFolder:
    """What the login node and all jobs of one run share."""

    path: Path
    flags: Sequence[str]
    """For every job, besides those of its command."""
    build_flags: Sequence[str] = ()
    """More for a job whose results others need."""

    @property
    def matrix(self) -> Path:
        return self.path / FILE

    @property
    def durations(self) -> Path:
        return self.path / durations.DEFAULT_FILE

    @property
    def exports(self) -> Path:
        return self.path / "jobs"

    def arguments(self, job: CiJob) -> list[str]:
        """Those of `pipeline`."""
        words = shlex.split(job.command)
        words = ["run", job.steps[0], *words[words.index("--") + 1 :], *self.flags, f"--durations={self.durations}"]
        words += self.build_flags if job.shard[1] == 1 else ()
        return [*words, *(f"--import={self.exports / name}" for name in job.needs)]

    def script(self, jobs: Sequence[CiJob], *, is_last_try: bool) -> str:
        """On the last try, a fault of the machine is a verdict too, so that the report names it."""
        cases = (
            f"{index}) name={shlex.quote(job.name)}; set -- {shlex.join(self.arguments(job))} ;;"
            for index, job in enumerate(jobs)
        )
        return _SCRIPT.format(
            cases="\n".join(cases),
            work=shlex.quote(str(self.path)),
            cwd=shlex.quote(str(Path.cwd())),
            variable=STATE_VARIABLE,
            pipeline=shlex.join([sys.executable, "-P", "-m", "pipeline"]),
            retried="none" if is_last_try else MachineError.exit_code,
        )


def options_for(job: CiJob, steps: Sequence[Job], plan: Plan, settings: Slurm) -> tuple[str, ...]:
    """What its steps ask for, and then the user's options, which win."""
    given = [*settings.all_jobs, *(option for label in job.runs_on for option in settings.options.get(label, ()))]
    derived = []
    if cpus := max((step.step.cpus or 0 for step in steps), default=0):
        derived.append(f"--cpus-per-task={cpus}")
    on_gpus = [
        step for step in steps if step.step.uses_gpus() and devices.get(plan.targets[step.target].device).HAS_GPUS
    ]
    if on_gpus and not (plan.selection.without_gpu or any(each.startswith(("--gres=", "--gpus")) for each in given)):
        derived.append(f"--gres=gpu:{max(1, *(step.gpus for step in on_gpus))}")
    if (memory := max((step.step.memory or 0 for step in steps), default=0)) and not any(
        each.startswith("--mem") for each in given
    ):
        derived.append(f"--mem={(memory >> 20) + _OWN_MEBIBYTES}M")
    return (*derived, *given)
