"""Submits each stage's jobs, waits for them, and submits again those that ended without a verdict."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.ci.matrix import STAGES, CiJob, Matrix
from pipeline.ci.slurm.client import Client
from pipeline.ci.slurm.jobs import JobFolder
from pipeline.common.errors import MachineError
from pipeline.common.progress import Progress
from pipeline.common.wording import first_few
from pipeline.storage.run_folders import read_record

_LARGEST_ARRAY = 1000
"""Slurm's default limit."""
_LONGEST_PAUSE = 20


@dataclass
class Submitter:
    client: Client
    folder: JobFolder
    options: Callable[[CiJob], tuple[str, ...]]
    attempts: int
    progress: Progress
    logs: dict[str, Path] = field(default_factory=dict)
    """By job: the output of its last try. Only a job that was submitted has one."""

    def run(self, matrix: Matrix, *, keep_going: bool) -> None:
        """The stages before the gate. No job is left in the queue, however this ends."""
        self.client.queued()  # Without Slurm, this fails before there is anything to cancel.
        passed: set[str] = set()
        try:
            for stage in STAGES[:-1]:
                jobs = [job for job in matrix.stage(stage) if passed.issuperset(job.needs)]
                self._run_stage(stage, jobs)
                passed |= {job.name for job in jobs if self.exit_code(job) == 0}
                if not (keep_going or passed.issuperset(self.logs)):
                    return
        except BaseException:
            if self.logs:
                self._cancel()
            raise

    def exit_code(self, job: CiJob) -> int | None:
        """None if it has handed in no result. What Slurm says of a job is not asked: only its record counts."""
        record = self.folder.exports / job.name / "run/run.json"
        return read_record(record).exit_code if record.exists() else None

    def _cancel(self) -> None:
        try:
            self.client.cancel()
            self.progress.log("all jobs are cancelled")
        except MachineError as error:
            self.progress.log(f"warning: {error}\nTo cancel the jobs, run: scancel --name={self.client.name}")

    def _run_stage(self, stage: str, jobs: Sequence[CiJob]) -> None:
        for attempt in range(1, self.attempts + 1):
            if not (jobs := [job for job in jobs if self.exit_code(job) is None]):
                return
            if attempt > 1:
                lost = first_few([job.name for job in jobs])
                self.progress.log(f"{stage}: {lost} ended without a verdict. Try {attempt} of {self.attempts} follows.")
            for number, (options, array) in enumerate(_arrays(jobs, self.options), 1):
                self.progress.check()
                log = f"logs/{stage}-try{attempt}-array{number}-%a.log"
                self.logs |= {job.name: self.folder.path / log.replace("%a", str(n)) for n, job in enumerate(array)}
                script = self.folder.script(array, is_last_try=attempt == self.attempts)
                array_id = self.client.submit(script, len(array), options, log)
                self.progress.log(f"{stage}: submitted {first_few([job.name for job in array])} as job {array_id}")
            self._wait(stage)

    def _wait(self, stage: str) -> None:
        pause, said = 0.5, ""
        while True:
            try:
                if not (queued := self.client.queued()):
                    return
                news = _summary(queued)
            except MachineError as error:  # The jobs go on while the controller restarts.
                news = f"still waiting, although {error}"
            if news != said:
                self.progress.log(f"{stage}: {news}")
            pause, said = min(pause * 1.2, _LONGEST_PAUSE), news
            self.progress.cancelled.wait(pause)
            self.progress.check()


def _summary(queued: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {state}" for state, count in sorted(queued.items()))


def _arrays(
    jobs: Sequence[CiJob], options: Callable[[CiJob], tuple[str, ...]]
) -> list[tuple[tuple[str, ...], list[CiJob]]]:
    alike: dict[tuple[str, ...], list[CiJob]] = {}
    for job in jobs:
        alike.setdefault(options(job), []).append(job)
    return [
        (shared, each[start : start + _LARGEST_ARRAY])
        for shared, each in alike.items()
        for start in range(0, len(each), _LARGEST_ARRAY)
    ]
