"""The `pass-env` variables whose values a bundle does not hold. A replay takes them from its own environment."""

import os
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from pipeline.common.host_values import fingerprint
from pipeline.model.plan import Job, Plan
from pipeline.planning.jobs import passed_variables
from pipeline.replay.clone import Clone
from pipeline.replay.options import ReplayOptions


def filled_in(plan: Plan, clone: Clone, options: ReplayOptions) -> Plan:
    """A stranger's bundle could name any variable, so the user's own pipeline.toml or --secret must name it too."""

    def allowed(job: Job) -> Iterator[str]:
        yield from options.secrets
        if options.allow_network and not options.allow_credentials:
            return
        for config in clone.configs:
            if job.name in config.steps:
                yield from passed_variables(config.steps[job.name], config, os.environ)

    def taken(job: Job) -> dict[str, str]:
        return {name: os.environ[name] for name in allowed(job) if name in job.withheld and name in os.environ}

    return replace(plan, jobs=tuple(replace(job, env=job.env | taken(job)) for job in plan.jobs))


def differences(jobs: Iterable[Job]) -> Iterator[str]:
    for job in jobs:
        for name, recorded in job.withheld.items():
            if name not in os.environ:
                yield f"{job.id} had the variable {name}, which is missing here. The bundle does not hold its value"
            elif name not in job.env:
                yield f"{job.id} had the variable {name}, and was not given yours (--secret {name})"
            elif fingerprint(name, job.env[name]) != recorded:
                yield f"{job.id} had the variable {name}, whose value differs here"
