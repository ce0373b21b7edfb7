"""One job: restore its result from the cache, or run it and keep its result."""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Literal

import msgspec
from msgspec.structs import replace

from pipeline import devices
from pipeline.common import machine
from pipeline.common.disk import DiskFull
from pipeline.common.errors import MachineError, PipelineError, WorkFailed
from pipeline.common.wording import counted, first_lines
from pipeline.execution.caching.remote_compiles import RemoteCompiles
from pipeline.execution.caching.step_cache import StepCache, why_never_cached
from pipeline.execution.compiling import build_watch, compiler_cache
from pipeline.execution.jobs.running_step import RunningStep, workspace_name
from pipeline.execution.jobs.terminal import open_shell
from pipeline.execution.preparing import lasting_caches, source_changes, wheelhouse
from pipeline.execution.preparing.inputs import gather, mount_digests
from pipeline.execution.preparing.step_files import StepFiles
from pipeline.execution.recording import receipts
from pipeline.execution.state import Outputs, Run, RunningTask
from pipeline.execution.workspaces import secrets
from pipeline.execution.workspaces.workspace import Workspace, exclusive, use_workspace
from pipeline.model.inputs import StepInputs, Summary, differences
from pipeline.model.plan import Job
from pipeline.model.record import IMPORTED
from pipeline.model.trees import Tree, digest_of
from pipeline.storage import ownership
from pipeline.storage.files import real_folder, remove, restore_access, walk, write_atomically
from pipeline.storage.folders import Folder
from pipeline.storage.results import Result
from pipeline.storage.store import DamagedBlob

_MOST_REASONS = 50


def perform(run: Run, job: Job, task: RunningTask) -> Outputs | None:
    record = task.record
    record.image, record.runtime = run.outputs.images[job.image].tag, run.plan.runtime_of(job.image)
    inputs, wheels = gather(run, job, task)
    cache = StepCache(run, task, inputs)
    record.key = cache.key
    if len(job.needs) > 1:
        for source in job.sources:
            source_changes.refuse_conflicts(run, job, source)
    with exclusive(run, task, job.name):
        result, record.why = _look_up(run, job, task, inputs, wheels, cache)
        if result is not None and not run.flags.verify_cache:
            result.had_secret = result.had_secret or run.had_secret(job)
            record.status, record.reason, record.findings = "cached", "its inputs did not change", result.findings
            record.build = _build(result.incremental)
            use_workspace(run, task, workspace_name(job.name, inputs))
            cache.push_if_missing(result)
        elif run.mode == "explain":
            record.status, record.reason = "skipped", "it would run"
            return None
        else:
            result = _execute_and_keep(run, job, task, inputs, wheels, cache, result)
        if run.mode != "explain":
            write_atomically(run.state / "work" / f"{job.id.folder}.inputs", msgspec.json.encode(inputs.summary()))
    if run.flags.export:
        run.outgoing.refuse(run.outgoing.secrets_in(result), "its results cannot be exported")
    record.result, record.receipt = digest_of(result.files), receipts.receipt_for(run, job, inputs, result)
    return Outputs(results={job.id: replace(result, receipts=(record.receipt,))})


def take_imported(run: Run, job: Job, task: RunningTask) -> Outputs:
    result, task.used.wheel_pins = run.imported[job.id].result, run.imported[job.id].wheel_pins
    with exclusive(run, task, job.name):
        _write_results(run, job, result.files)
    record = task.record
    record.status, record.reason = "cached", IMPORTED
    record.findings, record.result = result.findings, digest_of(result.files)
    record.build = _build(result.incremental)
    return Outputs(results={job.id: result})


def resolve_only(run: Run, job: Job, task: RunningTask) -> None:
    wheelhouse.resolve(run, task, job, wheelhouse.built_wheels(run, task, job))
    task.record.status, task.record.reason = "skipped", "only its dependencies were resolved"


def missing_gpus(run: Run, job: Job) -> str | None:
    device = run.plan.targets[job.target].device
    if job.gpus and (found := len(devices.get(device).find())) < job.gpus:
        return f"it needs {counted(job.gpus, f'{device} GPU')}, and this machine has {found or 'none'}"
    return None


def _build(incremental: bool) -> Literal["clean", "incremental"]:
    return "incremental" if incremental else "clean"


def _look_up(
    run: Run, job: Job, task: RunningTask, inputs: StepInputs, wheels: Tree, cache: StepCache
) -> tuple[Result | None, list[str]]:
    """The cached result, with its files restored, or else the reasons why the step has to run."""
    if run.flags.no_cache and not run.flags.verify_cache:
        return None, ["--no-cache was given"]
    if inputs.selection.update_expected:
        return None, ["--update-expected was given"]
    if reason := why_never_cached(job, inputs):
        return None, [reason]
    if result := cache.get():
        if result.incremental and run.builds_clean and not run.flags.verify_cache:
            flag = "--export" if run.flags.export else "--push-cache" if run.flags.push_cache else "a publish step"
            return None, [f"its cached result is incremental, and {flag} takes only clean ones"]
        if result.files_with_secrets and result.secrets_digest != run.outgoing.secrets_digest:
            return None, ["its cached result holds a secret, and the secrets have changed since"]
        if result.processor and result.processor != machine.processor():
            return None, ["its cached result was compiled for another kind of processor, as with -march=native"]
        # No key can cover build requirements, since only the running step knows them. Its result lists them instead.
        for required in result.required:
            pins = wheelhouse.resolve(run, task, job, wheels, required.requirements).pins
            if changed := sorted({*pins} - {*required.pins} or {*required.pins} - {*pins}):
                return None, [f"its build requirements changed: {', '.join(pin.split()[0] for pin in changed)}"]
        with suppress(DamagedBlob):
            if run.mode != "explain":
                _write_results(run, job, result.files)
                build_watch.show(run, job.id, result.build_record)
            return result, ["--verify-cache was given"] if run.flags.verify_cache else []
    remote_changes = cache.explain_remote_miss() if run.mode == "explain" else []
    return None, [*first_lines(_changes(run, inputs), _MOST_REASONS), *first_lines(remote_changes, _MOST_REASONS)]


def _changes(run: Run, inputs: StepInputs) -> list[str]:
    try:
        before = msgspec.json.decode((run.state / "work" / f"{inputs.id.folder}.inputs").read_bytes(), type=Summary)
    except (OSError, msgspec.DecodeError):
        return ["it has not passed in this checkout before"]
    return differences(before, inputs.summary()) or ["its result is no longer in the cache"]


def _write_results(run: Run, job: Job, files: Tree) -> None:
    """Make .pipeline/out/<target>/<step> hold these files and no others."""
    path = job.id.folder
    ownership.write_results(run.state, path, files, run.store)
    if job.step.RUNS_TESTS and job.id not in run.imported:
        # `pipeline report` reads run folders, since the next shard replaces out/. They are meant to be shared.
        shared = run.outgoing.masked_files(files)
        Folder(run.folder / "results" / path, run.state / "work" / f"{path}.reported", run.store).sync(shared)


def _execute_and_keep(
    run: Run, job: Job, task: RunningTask, inputs: StepInputs, wheels: Tree, cache: StepCache, cached: Result | None
) -> Result:
    """`cached` is the result that --verify-cache compares with."""
    if task.record.remote == "fetched" and not cached:
        task.record.remote = None
    try:
        result = _execute(run, job, task, inputs, wheels, cache)
    except WorkFailed:
        cache.evict()
        task.record.verified = "different" if cached else None
        raise
    different: list[str] = []
    if cached:
        from pipeline.execution.caching import verifying

        different = verifying.differences(cached, result, inputs, run.store)
        task.record.verified = "different" if different else "same"
        if not different and result.findings.tests is None:
            # A wheel's times may differ. With the cached bytes, the steps that read it keep their keys.
            _write_results(run, job, (result := replace(result, files=cached.files)).files)
    elif run.flags.verify_cache:
        task.record.verified = "nothing cached"
    if result.cacheable and why_never_cached(job, inputs) is None:
        if mount_digests(run, job) == inputs.mounts:
            cache.put(result)
        else:
            task.log("warning: a mount changed while the step ran, so its result is not cached")
    if cached and different:
        task.log("\n".join(different))
        listed = "; ".join(first_lines(different, 5))
        raise WorkFailed(f"its clean result is not the same as the cached, {_build(cached.incremental)} one: {listed}")
    return result


def _execute(run: Run, job: Job, task: RunningTask, inputs: StepInputs, wheels: Tree, cache: StepCache) -> Result:
    if lack := missing_gpus(run, job):
        raise MachineError(f"{lack}. --without-gpu skips such steps.")
    _write_results(run, job, {})  # An earlier result must not stand beside this run's failure.
    if job.step.memory and not run.plan.runtime_type(job.image).limits_memory:
        task.log(f"warning: the runtime {run.plan.runtime_of(job.image)} does not hold this step to its `memory`")
    given = secrets.digest(job.step, run.network)
    workspace = Workspace(run, task, workspace_name(job.name, inputs), job.image, given)
    compiled = RemoteCompiles(workspace, inputs, cache.remote)
    compiled.fetch()  # Before the step's timeout starts.
    step = RunningStep(workspace, job, inputs, wheels)
    files = step.files
    step.set_up()
    compiled.hand_over()
    try:
        with compiled.pushing_meanwhile(had_secret=run.had_secret(job)):
            job.step.call_run(step)
        restore_access(workspace.root)
        if inputs.ignore_rules:
            files.require_clean(inputs.ignore_rules)
        result = _collect(workspace, job, files)
        result.required = step.environments.required
        built_wheels = {workspace.root / path: entry.value for path, entry in wheels.items()}
        result.installed = {path.name: built_wheels[path] for path in step.wheels if path in built_wheels}
        result.gpus = receipts.gpus_that_passed(step.findings.tests, inputs.target.device)
        result.build_record, result.processor = step.watch.keep(built := step.build_record()), built.processor
    except PipelineError as raised:
        restore_access(workspace.root)
        error = workspace.diagnosed(raised)
        if isinstance(error, WorkFailed):
            step.watch.keep(step.build_record())
            step.build_folders.mark_reusable()
            if run.flags.shell_on_failure:
                task.used.shell = partial(open_shell, step)
        if isinstance(error, DiskFull):
            workspace.empty("out", "scratch", "home", "build", "src")  # The record needs the room.
        with suppress(PipelineError, OSError):  # What it left helps to find the fault.
            _write_results(run, job, _store(workspace, job, "out", dict(walk(real_folder(workspace.root, "out")))))
        raise error from None
    finally:
        saw_leftovers = step.build_folders.reused or lasting_caches.make_incremental(job.step, run)
        incremental = saw_leftovers or any(run.outputs.results[need].incremental for need in job.needed_ids)
        task.record.build = _build(incremental)
        task.record.ccache = compiler_cache.hits_and_misses(step.root)
    result.incremental, result.cacheable = incremental, step.cacheable
    if run.outgoing.names_secret(*{flag for each in built.compiles for flag in each.flags if flag.startswith("-D")}):
        # A compiler may store it in a form that no search finds.
        result.files_with_secrets = tuple(map(run.masker.in_names.without_secrets, result.files))
    result.files_with_secrets = tuple(run.outgoing.secrets_in(result))
    result.secrets_digest = run.outgoing.secrets_digest if result.files_with_secrets else None
    result.had_secret = run.had_secret(job) or bool(result.files_with_secrets)
    step.build_folders.mark_reusable()
    if not (result.incremental or result.had_secret):
        compiled.push()
    _write_results(run, job, result.files)
    failed_when_recorded = run.mode == "replay" and str(job.id) in run.plan.sessions
    if job.step.INTERACTIVE or (failed_when_recorded and run.flags.shell_on_failure):
        task.used.shell = partial(open_shell, step)
    else:
        workspace.empty("out", "scratch")
        files.drop_copies()
        step.environments.drop_isolated()
    return result


def _collect(workspace: Workspace, job: Job, placed: StepFiles) -> Result:
    files = _store(workspace, job, job.workdir, placed.outputs())
    files |= _store(workspace, job, "out", dict(walk(real_folder(workspace.root, "out"))))
    changes = {name: placed.changes_in(name) for name in job.shares}
    return Result(
        files=files,
        generated={name: _store(workspace, job, f"sources/{name}", written) for name, (written, _) in changes.items()},
        deleted={name: deleted for name, (_, deleted) in changes.items()},
        findings=workspace.run.outgoing.masked(workspace.task.record.findings),
    )


def _store(workspace: Workspace, job: Job, relative: str, found: Mapping[str, os.stat_result]) -> Tree:
    root = real_folder(workspace.root, relative)
    if leaks := secrets.leaking(job.step, root, found, workspace.run.store):
        for path in leaks:
            remove(root / path)
        raise WorkFailed(f"it wrote a secret into its results, so these were removed: {', '.join(leaks)}")
    memory = workspace.private / "collected" / relative.replace("/", "%")
    return Folder(root, memory, workspace.run.store).read(found.items()) if found else {}
