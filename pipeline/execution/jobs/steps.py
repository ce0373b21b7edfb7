"""One job: restore its result from the cache, or run it and keep its result."""

from contextlib import suppress

import msgspec
from msgspec.structs import replace

from pipeline import devices
from pipeline.common import machine
from pipeline.common.errors import MachineError
from pipeline.common.wording import counted, first_lines
from pipeline.execution.caching.step_cache import StepCache, why_never_cached
from pipeline.execution.jobs.outputs import kind_of_build, show_build_record, write_results
from pipeline.execution.preparing import source_changes, wheelhouse
from pipeline.execution.preparing.inputs import gather
from pipeline.execution.recording import receipts
from pipeline.execution.state import Outputs, Run, RunningTask
from pipeline.execution.workspaces.workspace import exclusive, use_workspace, workspace_name
from pipeline.model.inputs import StepInputs, Summary, differences
from pipeline.model.plan import Job
from pipeline.model.record import IMPORTED
from pipeline.model.trees import Tree, digest_of
from pipeline.storage.files import write_atomically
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
            record.build = kind_of_build(result.incremental)
            use_workspace(run, task, workspace_name(job.name, inputs))
            cache.push_if_missing(result)
        elif run.mode == "explain":
            record.status, record.reason = "skipped", "it would run"
            return None
        else:
            from pipeline.execution.jobs.executing import execute_and_keep

            if record.remote == "fetched" and not result:
                record.remote = None
            if lack := missing_gpus(run, job):
                raise MachineError(f"{lack}. --without-gpu skips such steps.")
            result = execute_and_keep(run, job, task, inputs, wheels, cache, result)
        if run.mode != "explain":
            write_atomically(run.state / "work" / f"{job.id.folder}.inputs", msgspec.json.encode(inputs.summary()))
    if run.flags.export:
        run.outgoing.refuse(run.outgoing.secrets_in(result), "its results cannot be exported")
    record.result, record.receipt = digest_of(result.files), receipts.receipt_for(run, job, inputs, result)
    return Outputs(results={job.id: replace(result, receipts=(record.receipt,))})


def take_imported(run: Run, job: Job, task: RunningTask) -> Outputs:
    result, task.used.wheel_pins = run.imported[job.id].result, run.imported[job.id].wheel_pins
    with exclusive(run, task, job.name):
        write_results(run, job, result.files)
    record = task.record
    record.status, record.reason = "cached", IMPORTED
    record.findings, record.result = result.findings, digest_of(result.files)
    record.build = kind_of_build(result.incremental)
    return Outputs(results={job.id: result})


def resolve_only(run: Run, job: Job, task: RunningTask) -> None:
    wheelhouse.resolve(run, task, job, wheelhouse.built_wheels(run, task, job))
    task.record.status, task.record.reason = "skipped", "only its dependencies were resolved"


def missing_gpus(run: Run, job: Job) -> str | None:
    device = run.plan.targets[job.target].device
    if job.gpus and (found := len(devices.get(device).find())) < job.gpus:
        return f"it needs {counted(job.gpus, f'{device} GPU')}, and this machine has {devices.get(device).count(found)}"
    return None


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
                write_results(run, job, result.files)
                show_build_record(run, job, result.build_record)
            return result, ["--verify-cache was given"] if run.flags.verify_cache else []
    remote_changes = cache.explain_remote_miss() if run.mode == "explain" else []
    return None, [*first_lines(_changes(run, inputs), _MOST_REASONS), *first_lines(remote_changes, _MOST_REASONS)]


def _changes(run: Run, inputs: StepInputs) -> list[str]:
    try:
        before = msgspec.json.decode((run.state / "work" / f"{inputs.id.folder}.inputs").read_bytes(), type=Summary)
    except (OSError, msgspec.DecodeError):
        return ["it has not passed in this checkout before"]
    return differences(before, inputs.summary()) or ["its result is no longer in the cache"]
