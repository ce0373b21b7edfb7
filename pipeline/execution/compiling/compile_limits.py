"""What agent/admission.py is told about a step and the machine, and what it reports back."""

import os
import sys
from contextlib import suppress
from heapq import nlargest
from pathlib import Path

import msgspec

from pipeline.agent.admission import EVENTS, GAVE_UP, LIMITS, PEAKS, RETRIED, peak_key
from pipeline.agent.compile_pool import GROUPS
from pipeline.common import machine
from pipeline.common.errors import WorkFailed
from pipeline.common.wording import first_few
from pipeline.execution.workspaces.workspace import Workspace
from pipeline.model.build_record import BuildRecord
from pipeline.model.config.base import Step
from pipeline.model.trees import digest_of
from pipeline.storage.files import read_inside, real_folder, write_atomically

_MOST_PEAKS = 20_000


def set_up(workspace: Workspace, step: Step, max_jobs: str) -> dict[str, str]:
    """Returns the variables that tell build tools how many jobs to start. `max_jobs` is the user's, or empty."""
    machine_cores, machine_memory = machine.usable_cpus(), machine.usable_memory_bytes() >> 20
    cores = min(step.cpus or machine_cores, machine_cores)
    memory = step.memory >> 20 if step.memory else machine_memory
    users_jobs = int(max_jobs) if max_jobs.strip().isdecimal() else 0
    cores = min(cores, users_jobs or cores)
    # Runs that are confined to different parts of the machine, as under Slurm, do not share a pool.
    part = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
    group = digest_of([part, machine_cores, machine_memory, os.environ.get("PIPELINE_COMPILE_POOL", "")])
    limits = {"step_cores": cores, "step_memory": memory, "group": int(group, 16) % GROUPS}
    limits |= {"machine_cores": machine_cores, "machine_memory": machine_memory}
    peaks = _known_peaks(workspace)
    write_atomically(workspace.root / LIMITS, msgspec.json.encode(limits))
    write_atomically(workspace.root / PEAKS, "".join(f"{key} {peak}\n" for key, peak in peaks.items()).encode())

    jobs = cores
    if not (step.COMPILES and (sys.platform == "linux" or workspace.in_container)):
        jobs = cores = min(cores, workspace.task.cpus)  # Nothing admits most of its work.
    elif cores > 1 and not users_jobs and (step.memory or sum(nlargest(cores, peaks.values())) > memory // 2):
        jobs = 2 * cores  # A compile that waits for memory takes up one of the build tool's jobs, but no core.
    return {"PIPELINE_JOBS": str(cores), "MAX_JOBS": str(jobs), "CMAKE_BUILD_PARALLEL_LEVEL": str(jobs)}


def _peaks_file(workspace: Workspace) -> Path:
    return real_folder(workspace.run.state, f"memory/{workspace.task.record.id}") / "compile-peaks.json"


def _known_peaks(workspace: Workspace) -> dict[str, int]:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(_peaks_file(workspace).read_bytes(), type=dict[str, int])
    return {}


def learn_from(workspace: Workspace, record: BuildRecord) -> None:
    """For the next build. Older peaks stay, since a build that failed has only some."""
    largest_last = sorted(record.compiles, key=lambda each: each.peak_memory)
    new = {peak_key(each.name): each.peak_memory >> 20 for each in largest_last}
    older = [(key, peak) for key, peak in _known_peaks(workspace).items() if key not in new]
    write_atomically(_peaks_file(workspace), msgspec.json.encode(dict([*older[-_MOST_PEAKS:], *new.items()])))
    if retried := _compiles_that(RETRIED, workspace.root):
        workspace.task.log(f"{first_few(retried)}: {RETRIED}")


def _compiles_that(event: str, root: Path) -> list[str]:
    with suppress(OSError, WorkFailed):
        lines = read_inside(root, root / EVENTS).decode(errors="replace").splitlines()
        return sorted({line.removesuffix(f" {event}") for line in lines if line.endswith(event)})
    return []


def too_large(root: Path) -> str:
    """The end of a failure's message: the compiles for which no room was enough."""
    names = _compiles_that(GAVE_UP, root)
    return f". {first_few(names)}: {GAVE_UP}" if names else ""


def survived_kills(root: Path) -> bool:
    return bool(_compiles_that(RETRIED, root)) and not too_large(root)
