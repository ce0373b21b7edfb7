"""Running a job that was not in the cache, and keeping its result."""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from pipeline.common.disk import DiskFull
from pipeline.common.errors import PipelineError, WorkFailed
from pipeline.common.wording import first_lines
from pipeline.execution.caching.remote_compiles import RemoteCompiles
from pipeline.execution.caching.step_cache import StepCache, why_never_cached
from pipeline.execution.compiling import compiler_cache
from pipeline.execution.jobs.outputs import kind_of_build, show_build_record, write_results
from pipeline.execution.jobs.running_step import RunningStep
from pipeline.execution.jobs.terminal import open_shell
from pipeline.execution.preparing import lasting_caches
from pipeline.execution.preparing.inputs import mount_digests
from pipeline.execution.preparing.step_files import StepFiles
from pipeline.execution.recording import receipts
from pipeline.execution.state import Run, RunningTask
from pipeline.execution.workspaces import secrets
from pipeline.execution.workspaces.workspace import Workspace, workspace_name
from pipeline.model.inputs import StepInputs
from pipeline.model.plan import Job
from pipeline.model.trees import Tree
from pipeline.storage.files import real_folder, remove, restore_access, walk
from pipeline.storage.folders import Folder
from pipeline.storage.results import Result


def execute_and_keep(
    run: Run, job: Job, task: RunningTask, inputs: StepInputs, wheels: Tree, cache: StepCache, cached: Result | None
) -> Result:
    """`cached` is the result that --verify-cache compares with."""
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
            write_results(run, job, (result := replace(result, files=cached.files)).files)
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
        raise WorkFailed(
            f"its clean result is not the same as the cached, {kind_of_build(cached.incremental)} one: {listed}"
        )
    return result


def _execute(run: Run, job: Job, task: RunningTask, inputs: StepInputs, wheels: Tree, cache: StepCache) -> Result:
    write_results(run, job, {})  # An earlier result must not stand beside this run's failure.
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
        result.gpus = receipts.gpus_that_passed(step.findings.tests, inputs.target.device, step.gpu_health.not_probed)
        result.build_record, result.processor = step.watch.keep(built := step.build_record()), built.processor
        show_build_record(run, job, result.build_record)
    except PipelineError as raised:
        restore_access(workspace.root)
        error = workspace.diagnosed(raised)
        if isinstance(error, WorkFailed):
            show_build_record(run, job, step.watch.keep(step.build_record()))
            step.build_folders.mark_reusable()
            if run.flags.shell_on_failure:
                task.used.shell = partial(open_shell, step)
        if isinstance(error, DiskFull):
            workspace.empty("out", "scratch", "home", "build", "src")  # The record needs the room.
        with suppress(PipelineError, OSError):  # What it left helps to find the fault.
            write_results(run, job, _store(workspace, job, "out", dict(walk(real_folder(workspace.root, "out")))))
        raise error from None
    finally:
        saw_leftovers = step.build_folders.reused or lasting_caches.make_incremental(job.step, run)
        incremental = saw_leftovers or any(run.outputs.results[need].incremental for need in job.needed_ids)
        task.record.build = kind_of_build(incremental)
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
    write_results(run, job, result.files)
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
