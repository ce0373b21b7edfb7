"""The receipt of a result that this run made, or took from the cache."""

from collections import Counter
from collections.abc import Collection

from msgspec.structs import replace

from pipeline import devices
from pipeline.execution.state import Run
from pipeline.execution.workspaces.own_code import code_digest
from pipeline.model.inputs import StepInputs
from pipeline.model.plan import Job
from pipeline.model.receipts import Hardware, Receipt
from pipeline.model.trees import digest_of
from pipeline.model.verdicts import Suite, TestResult
from pipeline.planning.receipts import receipt_for_inputs
from pipeline.storage.results import Result


def receipt_for(run: Run, job: Job, inputs: StepInputs, result: Result) -> Receipt:
    receipt, suite = receipt_for_inputs(run.plan, job, inputs), result.findings.tests
    read = {str(need): run.outputs.results[need] for need in job.needed_ids}
    made = {} if job.step.RUNS_TESTS else {str(job.id): result}  # Test reports hold times.
    filtered = {"filtered": f"the tests are filtered by {suite.filter}"} if suite and suite.filter else {}
    emulated = inputs.target.emulated
    return replace(
        receipt,
        objections=receipt.objections | filtered,
        shared=receipt.shared | {"release of nox-pipeline": code_digest()},
        results={step: digest_of(each.files) for step, each in (read | made).items()},
        made_from={step: each.inputs_digest for step, need in read.items() for each in need.receipts if each.saw},
        installed=result.installed,
        verdicts=verdicts_of(suite),
        hardware=Hardware(machine=emulated or inputs.image["architecture"], emulated=bool(emulated), gpus=result.gpus),
    )


def verdicts_of(suite: Suite | None) -> dict[str, int]:
    return dict(Counter[str](test.verdict for test in _cases(suite))) if suite else {}


def gpus_that_passed(suite: Suite | None, device: str, not_probed: Collection[str] = ()) -> tuple[str, ...]:
    """The models of the GPUs that a process had while a test passed in it. One that was not probed may be unusable."""
    if not (suite and any(process.gpus for process in suite.processes)):
        return ()
    attempts = (attempt for test in _cases(suite) for attempt in test.attempts)
    passed = {attempt.process for attempt in attempts if attempt.outcome in ("passed", "xpassed")}
    models = {gpu.id: gpu.name for gpu in devices.get(device).find()}
    used = {gpu for index in passed for gpu in suite.processes[index].gpus}.difference(not_probed)
    return tuple(sorted({models.get(gpu) or "unknown" for gpu in used}))


def _cases(suite: Suite) -> list[TestResult]:
    """For a script that reported test cases, those count instead of the script."""
    scripts = {test.script for test in suite.tests}
    return [test for test in suite.tests if test.id not in scripts]
