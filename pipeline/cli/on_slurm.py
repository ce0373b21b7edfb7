"""`pipeline run --on slurm`: plan here, run the jobs there, and then be the gate and publish here."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path

import msgspec

from pipeline.ci.job_list import FOR_EVERY_JOB
from pipeline.ci.matrix import STAGES, CiJob, Matrix
from pipeline.ci.plan_job import plan_cluster_jobs
from pipeline.ci.slurm.client import Client
from pipeline.ci.slurm.jobs import JobFolder, options_for
from pipeline.ci.slurm.stages import Submitter
from pipeline.cli import main
from pipeline.common.commands import command
from pipeline.common.errors import Cancelled, ConfigError, MachineError, suggest
from pipeline.common.interrupts import interruptible
from pipeline.common.masking import mask_urls
from pipeline.common.progress import Progress
from pipeline.execution.recording import bundle
from pipeline.execution.recording.recorder import WORST_FIRST
from pipeline.model.config.base import Step
from pipeline.model.config.file import Config, Target
from pipeline.model.expressions import is_template
from pipeline.model.flags import Flags
from pipeline.model.project import Project
from pipeline.reports.console import shown
from pipeline.storage import ownership
from pipeline.storage.locks import locked, locked_if_free
from pipeline.storage.run_folders import state_folder

_FLAGS = (*FOR_EVERY_JOB, "durations", "push", "push_cache", "dry_run")
_SPELLINGS = {"sources": "--source", "imports": "--import", "passed_on": "arguments for the test runner"}
_KEPT = 5


def run_on_slurm(project: Project, sessions: Sequence[str], flags: Flags) -> int:
    for name in (each.name for each in fields(Flags) if each.name not in _FLAGS):
        if getattr(flags, name) != getattr(Flags(), name):
            raise ConfigError(f"--on slurm cannot take {_SPELLINGS.get(name, '--' + name.replace('_', '-'))}")
    _refuse_unknown_labels(project.config)
    plan, matrix, durations = plan_cluster_jobs(project, sessions, flags, _say)
    steps, settings = {str(job.id): job for job in plan.jobs}, project.config.slurm

    def options(job: CiJob) -> tuple[str, ...]:
        return options_for(job, [steps[step] for step in job.steps if step in steps], plan, settings)

    if flags.dry_run:
        for stage in STAGES:
            for job in matrix.stage(stage):
                how = "on this machine" if job in matrix.publish else " ".join(["sbatch", *options(job)])
                _say(f"{stage}: {job.name}: {how}")
        return 0
    with _new_folder(state_folder(project.root)) as path:
        config = f"--config={project.root / project.file}"
        pushing = [flag for flag, given in (("--push", flags.push), ("--push-cache", flags.push_cache)) if given]
        folder = JobFolder(path, [config], pushing)
        folder.exports.mkdir()
        durations.save(folder.durations)
        _say(f"The jobs write to {shown(path)}. They read this checkout, so do not change it until they have ended.")
        with interruptible() as interrupt:
            client, progress = Client(f"pipeline-{path.name}", path), Progress(_say, interrupt)
            submitter = Submitter(client, folder, options, settings.attempts, progress)
            try:
                submitter.run(matrix, keep_going=flags.keep_going)
                progress.check()
            except Cancelled:
                return interrupt.exit_code
        if code := _gate(matrix, submitter, config):
            return code
        return next(filter(None, (main(folder.arguments(job)) for job in matrix.publish)), 0)


def _refuse_unknown_labels(config: Config) -> None:
    """A misspelt one would silently send jobs to the wrong nodes."""
    tables: list[Target | Step] = [*config.targets.values(), *config.steps.values()]
    labels = {*config.ci.runs_on, *(label for table in tables for label in table.runs_on)}
    if not any(map(is_template, labels)) and (unknown := min(config.slurm.options.keys() - labels, default=None)):
        raise ConfigError(f"slurm.options: no `runs-on` has the label {unknown!r}. {suggest(unknown, labels)}")


def _gate(matrix: Matrix, submitter: Submitter, config: str) -> int:
    """The gate gets the whole matrix, unless jobs were held back by a failure. That failure is then what it reports."""
    folder, started = submitter.folder, [job for job in matrix.before_gate if job.name in submitter.logs]
    codes = {job.name: submitter.exit_code(job) for job in started}
    failed = {name: MachineError.exit_code if code is None else code for name, code in codes.items() if code != 0}
    if failed:
        matrix = msgspec.structs.replace(
            matrix, **{stage: [job for job in matrix.stage(stage) if job.name in codes] for stage in STAGES}
        )
    ownership.write_file(folder.matrix, msgspec.json.encode(matrix))
    verdict = 0
    if any(code is not None for code in codes.values()) or not failed:
        report = ["report", str(folder.exports), f"--expect={folder.matrix}", f"--output={folder.path / 'report'}"]
        verdict = main([*report, config])
    for name in failed:
        _say(f"{name} {'is lost' if codes[name] is None else 'failed'}. Its log: {shown(submitter.logs[name])}")
        if (file := folder.exports / name / "run" / bundle.NAME).exists():
            _say(f"  to replay: {command('repro', shown(file))}")
    return next((code for code in WORST_FIRST if code in failed.values()), verdict or max(failed.values(), default=0))


@contextmanager
def _new_folder(state: Path) -> Iterator[Path]:
    """The oldest ones go, unless their runs are still waiting."""
    name = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(4).hex()}"
    with locked(state / "locks" / f"slurm-{name}"):
        (state / "slurm" / name / "logs").mkdir(parents=True)
        for old in sorted(state.glob("slurm/[0-9]*"))[:-_KEPT]:
            with locked_if_free(state / "locks" / f"slurm-{old.name}") as is_free:
                if is_free:
                    ownership.remove_scratch(state, old)
        yield state / "slurm" / name


def _say(text: str) -> None:
    print(mask_urls(text), flush=True)
