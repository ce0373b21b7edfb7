"""Removing from a recorded plan the network, secrets and mounts that the user has not allowed."""

import re
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from pipeline.common.errors import ConfigError, suggest
from pipeline.model.plan import Job, Plan
from pipeline.model.runtime_type import runtime_type
from pipeline.replay.options import ReplayOptions

_GPU_RUNTIME_VARIABLES = re.compile(
    r"\w+_VISIBLE_DEVICES|(NVIDIA|MTHREADS)_(DRIVER|MIG|IMEX|GDS|MOFED|GDRCOPY|NVSWITCH).*"
)
"""The host's GPU runtime reads these variables from the container to decide which devices to expose."""


def restrict(plan: Plan, options: ReplayOptions, pins: Mapping[str, tuple[str, ...]]) -> Plan:
    """`pins` are the recorded dependencies of each job's wheels."""
    secrets = {name for job in plan.jobs for name in (*job.step.secrets, *job.step.secret_files, *job.withheld)}
    _refuse_unknown("--secret", options.secrets, secrets)
    _refuse_unknown("--mount", list(options.mounts), {name for job in plan.jobs for name in job.mounts})
    if not (runtime_type(options.runtime).in_container or (options.allow_network and options.allow_credentials)):
        raise ConfigError(
            f"--runtime {options.runtime} runs the bundle's code as you, with your files, network and credentials. "
            "If you trust the bundle, add --allow-network --allow-credentials."
        )
    return replace(
        plan,
        runtime=options.runtime,
        locked=False,
        images={
            key: replace(recipe, registry=None, push=False, locked_packages={}, runtime=None)
            for key, recipe in plan.images.items()
        },
        jobs=tuple(replace(_job(job, options), locked_wheels=pins.get(str(job.id))) for job in plan.jobs),
        selection=replace(plan.selection, update_expected=False),
    )


def _refuse_unknown(flag: str, names: list[str], known: set[str]) -> None:
    for name in names:
        if name not in known:
            raise ConfigError(f"{flag}: no step of the replay uses {name!r}. {suggest(name, known)}")


def _job(job: Job, options: ReplayOptions) -> Job:
    step = replace(
        job.step,
        network=job.step.network is True and options.allow_network,
        secrets=tuple(name for name in job.step.secrets if name in options.secrets),
        secret_files=tuple(name for name in job.step.secret_files if name in options.secrets),
    )
    return replace(
        job,
        step=step,
        mounts={name: str(path) for name, path in options.mounts.items() if name in job.mounts},
        env={name: value for name, value in job.env.items() if not _GPU_RUNTIME_VARIABLES.fullmatch(name)},
    )


def withheld(jobs: Iterable[Job], options: ReplayOptions) -> Iterator[str]:
    """A line for each thing that a recorded step could use and its replay cannot, with the flag that allows it."""
    for job in jobs:
        if job.step.network and not options.allow_network:
            yield f"{job.id} had the network (--allow-network)"
        for name in (name for name in (*job.step.secrets, *job.step.secret_files) if name not in options.secrets):
            yield f"{job.id} uses the secret {name} (--secret {name})"
        for name in (name for name in job.mounts if name not in options.mounts):
            yield f"{job.id} had the mount {name} (--mount {name}=PATH)"
