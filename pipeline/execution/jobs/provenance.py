"""For the manifest: how a file was built and tested. It names no path, time or login of this machine."""

from collections.abc import Sequence
from typing import Any

import msgspec

from pipeline.common.network import is_remote
from pipeline.common.registry import RUNTIMES
from pipeline.execution.state import Run
from pipeline.execution.workspaces.own_code import code_digest
from pipeline.model.ids import StepId
from pipeline.model.plan import Job, Objections, SourcePlan
from pipeline.model.receipts import Receipt, ShippedFile
from pipeline.model.trees import digest_of
from pipeline.planning.receipts import RECIPE
from pipeline.planning.release import needed_by
from pipeline.steps.context import ReleasedFile


def released_file(run: Run, job: Job, maker: Job, file: ShippedFile, objections: Objections) -> ReleasedFile:
    """`job` publishes it."""
    results = run.outputs.results
    needed = [each for each in needed_by(job, run.plan) if each.id in results]
    passed = {each.id: [r for r in results[each.id].receipts if r.passed_with(file.sha256)] for each in needed}
    tests = [step for step, receipts in passed.items() if any(map(file.is_tested_by, receipts))]
    checks = [each.id for each in needed if each.step.CHECKS_FILES and maker.id in each.needed_ids]

    def summaries(steps: Sequence[StepId]) -> dict[str, str]:
        return run.outgoing.masked({str(step): results[step].findings.summary for step in steps})

    return ReleasedFile(
        name=file.name,
        sha256=file.sha256,
        path=run.store.path(file.sha256),
        built_from=_built_from(run, maker, objections),
        tested_by=summaries(tests),
        checked_by=summaries(checks),
        test_runs={str(step): _hardware(receipts) for step, receipts in passed.items() if receipts},
        gpu_code=("ran" if tests else "not run") if file.for_gpu else "none",
    )


def _hardware(shards: Sequence[Receipt]) -> object:
    gpus = tuple(sorted({gpu for shard in shards for gpu in shard.hardware.gpus}))
    return msgspec.to_builtins(msgspec.structs.replace(shards[0].hardware, gpus=gpus))


def _built_from(run: Run, job: Job, objections: Objections) -> dict[str, Any]:
    plan, imported = run.plan, run.imported.get(job.id)
    image = imported.image if imported else run.outputs.images[job.image]
    target = plan.targets[job.target]
    sources = target.sources | dict(run.outputs.sources.get(job.target, {}))
    keys = ("name", "device", "toolkit", "archs", "python", "platform", "machine", "matrix")
    described = {
        "commit": plan.project.commit,
        "project_files": digest_of(plan.project.files),
        "despite": sorted(objections),
        "step": job.name,
        "from_sdist": job.step.sdist_step() is not None,
        "target": None if job.once else {key: getattr(target, key) for key in keys},
        "options": job.options,
        "sources": {name: _source(sources[name]) for name in job.sources},
        "downloads": {name: plan.downloads[name].sha256 for name in job.downloads},
        "image": {
            "base": image.tag if image.tag in RUNTIMES.built_in else image.base,  # The host's `base` describes it.
            "recipe": run.outputs.results[job.id].receipts[0].saw.get(RECIPE, "unknown"),
            "packages": dict(sorted(image.packages.items())),
        },
        "build_requirements": [pin for each in run.outputs.results[job.id].required[-1:] for pin in each.pins],
        "nox_pipeline": imported.origin.program if imported else code_digest(),
    }
    return run.outgoing.masked(described)


def _source(source: SourcePlan) -> dict[str, object]:
    return {
        "url": source.url if is_remote(source.url) else None,
        "commit": source.commit,
        "patches": {patch.name: patch.digest for patch in source.patches},
    }
