"""One job: restore its result, or run it and keep what it left."""

import importlib
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from pipeline import devices
from pipeline.common.errors import MachineError, PipelineError, WorkFailed
from pipeline.common.progress import DISK_FULL
from pipeline.execution import secrets, wheelhouse
from pipeline.execution.inputs import Inputs, differences, gather, visible_files
from pipeline.execution.running import RunningStep
from pipeline.execution.state import Run, Work
from pipeline.execution.step_files import Layout
from pipeline.execution.terminal import open_shell
from pipeline.execution.workspace import Workspace, exclusive, publish
from pipeline.model.plan import Job
from pipeline.model.trees import Tree, digest_of
from pipeline.steps.testing.settings import TestStep
from pipeline.storage.files import real_folder, remove, walk, write_atomically
from pipeline.storage.folders import Folder
from pipeline.storage.results import Result
from pipeline.storage.store import DamagedBlob

_MOST_REASONS = 50


def missing_gpus(run: Run, job: Job) -> str | None:
    device = run.plan.targets[job.target].device
    if job.gpus and (found := len(devices.get(device).find())) < job.gpus:
        return f"it needs {job.gpus} {device} GPU{'s' * (job.gpus > 1)}, and this machine has {found or 'none'}"
    return None


def perform(run: Run, job: Job, work: Work) -> None:
    record = work.record
    record.image = run.images[job.image].tag
    files, wheels = visible_files(run, job), wheelhouse.built_wheels(run, job)
    inputs = gather(run, job, files, wheelhouse.dependencies(run, work, job, wheels))
    record.key = inputs.key
    last = run.state / "work" / job.target / f"{job.name}.inputs"
    with exclusive(run, work, job.name):
        uncached = _why_uncached(run, job)
        result = None if uncached else run.results.get(inputs.key)
        if result is not None and (uncached := _changed_requirements(run, job, work, wheels, result)):
            result = None
        if result is not None and _restore(run, job, result):
            record.status, record.reason, record.findings = "cached", "its inputs did not change", result.findings
        else:
            record.why = [uncached] if uncached else _explain(last, inputs)
            if run.explain:
                record.status, record.reason = "skipped", "it would run"
                return
            result = _execute(run, job, work, inputs, files, wheels)
            if job.cache:
                run.results.put(inputs.key, result)
        if not run.explain:
            write_atomically(last, msgspec.json.encode(inputs))
    run.done[job.id] = result
    record.result = digest_of(result.files)


def _why_uncached(run: Run, job: Job) -> str | None:
    if run.flags.no_cache:
        return "--no-cache was given"
    if run.plan.selection.update_expected and job.step.kind == "analyze":
        return "--update-expected was given"
    if not job.cache:
        return "it has `cache = false`" if job.step.cache is False else "a step that uses a GPU always runs"
    return None


def _explain(last: Path, inputs: Inputs) -> list[str]:
    before = None
    with suppress(OSError, msgspec.DecodeError):
        before = msgspec.json.decode(last.read_bytes(), type=Inputs)
    reasons = differences(before, inputs)
    more = len(reasons) - _MOST_REASONS
    return [*reasons[:_MOST_REASONS], f"and {more} more"] if more > 0 else reasons


def _changed_requirements(run: Run, job: Job, work: Work, wheels: Tree, result: Result) -> str | None:
    """No key can cover build requirements, since only the running step knows them. Its result lists them instead."""
    for required in result.required:
        pins = wheelhouse.resolve(run, work, job, wheels, required.requirements)[1]
        if pins != required.pins:
            changed = sorted({*pins} - {*required.pins} or {*required.pins} - {*pins})
            return f"its build requirements changed: {', '.join(pin.split()[0] for pin in changed)}"
    return None


def _restore(run: Run, job: Job, result: Result) -> bool:
    try:
        if not run.explain:
            _publish(run, job, result.files)
    except DamagedBlob:
        return False
    return True


def _publish(run: Run, job: Job, files: Tree) -> None:
    publish(run, job.target, job.name, files)
    if isinstance(job.step, TestStep):  # `pipeline report` reads run folders, and the next shard replaces out/.
        memory = run.state / "work" / job.target / f"{job.name}.reported"
        Folder(run.folder / "results" / job.target / job.name, memory, run.store).sync(files)


def _execute(run: Run, job: Job, work: Work, inputs: Inputs, files: Tree, wheels: Tree) -> Result:
    if lack := missing_gpus(run, job):
        raise MachineError(f"{lack}. --without-gpu skips such steps.")
    _publish(run, job, {})  # An earlier result must not stand beside this run's failure.
    name = f"{job.name}-{digest_of([job.options, run.plan.runtime])[:8]}"
    workspace = Workspace(run, work, name, run.images[job.image])
    layout = Layout(workspace, job, files, inputs.foundation)
    step = RunningStep(workspace, job, layout, wheels)
    step.furnish()
    if job.name == "shell":
        step.prepare()
        run.shells.append(partial(open_shell, workspace, step))
        return Result()
    try:
        importlib.import_module(f"{job.step.package}.{job.step.MODULE}").run(step)
        if job.step.fail_if_dirty:
            layout.require_clean()
        result = _collect(workspace, job, layout)
        result.required = step.required
    except PipelineError as error:
        if isinstance(error, WorkFailed):
            if not step.was_killed:
                layout.seal()
            if run.flags.shell_on_failure:
                run.shells.append(partial(open_shell, workspace, step))
        if DISK_FULL.search(str(error)):
            workspace.empty("out")  # The record needs the room.
        with suppress(PipelineError, OSError):  # What it left helps to find the fault.
            _publish(run, job, _store(workspace, job, "out", dict(walk(real_folder(workspace.root, "out")))))
        raise
    finally:
        work.record.ccache = step.compiler_cache()
    layout.seal()
    _publish(run, job, result.files)
    if job.id in run.visited:
        run.shells.append(partial(open_shell, workspace, step))
    else:
        workspace.empty("out", "scratch")
    return result


def _collect(workspace: Workspace, job: Job, layout: Layout) -> Result:
    files = _store(workspace, job, job.workdir, layout.outputs())
    files |= _store(workspace, job, "out", dict(walk(real_folder(workspace.root, "out"))))
    generated = {name: _store(workspace, job, f"sources/{name}", layout.generated(name)) for name in job.shares}
    return Result(files=files, generated=generated, findings=workspace.work.record.findings)


def _store(workspace: Workspace, job: Job, relative: str, found: Mapping[str, os.stat_result]) -> Tree:
    root = real_folder(workspace.root, relative)
    if leaks := secrets.leaking(job.step, root, found):
        for path in leaks:
            remove(root / path)
        raise WorkFailed(f"it wrote a secret into its results, so these were removed: {', '.join(leaks)}")
    memory = workspace.private / "collected" / relative.replace("/", "%")
    return Folder(root, memory, workspace.run.store).read(found.items()) if found else {}
