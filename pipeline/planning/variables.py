"""Options, and what a step's Jinja expressions and its process see of them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from pipeline import devices
from pipeline.common.errors import ConfigError, suggest
from pipeline.common.locations import ROOT
from pipeline.model.config.base import Scalar
from pipeline.model.config.decode import BadKey
from pipeline.model.config.file import Config, Download
from pipeline.model.config.matrix import template_variables
from pipeline.model.config.names import variable
from pipeline.model.expressions import Named, render, text
from pipeline.model.plan import Job, TargetPlan
from pipeline.sources.downloads import file_name

_BOOLEANS = dict.fromkeys(("true", "1", "on", "yes"), True) | dict.fromkeys(("false", "0", "off", "no"), False)

_IMAGE_PREFIX = "/opt/pipeline/venv"

_EPOCH = "315532800"
"""1980, the first date that a zip file can hold. The commit's date would change every wheel with every commit."""


@contextmanager
def at_key(key: str) -> Iterator[None]:
    try:
        yield
    except BadKey:
        raise
    except ConfigError as error:
        raise BadKey(key, str(error)) from None


def parse_settings(settings: Sequence[tuple[str, str]], defaults: Mapping[str, Scalar]) -> dict[str, Scalar]:
    """The values of --set, each of its default's type."""
    parsed: dict[str, Scalar] = {}
    for name, value in settings:
        if name not in defaults:
            raise ConfigError(f"--set: unknown option {name!r}. {suggest(name, defaults)}")
        kind = type(defaults[name])
        try:
            parsed[name] = _BOOLEANS[value.strip().lower()] if kind is bool else kind(value)
        except (KeyError, ValueError):
            wanted = "true or false" if kind is bool else "a whole number"
            raise ConfigError(f"--set {name}={value}: expected {wanted}") from None
    return parsed


def target_variables(target: TargetPlan) -> dict[str, object]:
    return template_variables(target.name, target, target.matrix) | {"options": Named("option", target.options)}


def job_variables(job: Job, target: TargetPlan, downloads: Mapping[str, Download]) -> dict[str, object]:
    """The target's, and the paths that the step sees."""
    folders = {"src": f"{ROOT}/{job.src}", "out": f"{ROOT}/out", "build": f"{ROOT}/build"}
    return (
        target_variables(target)
        | folders
        | {
            "steps": Named("needed step", {name: f"{ROOT}/steps/{name}" for name in job.needs}),
            "sources": Named("source", {name: f"{ROOT}/sources/{name}" for name in job.sources}),
            "downloads": Named(
                "download", {name: f"{ROOT}/{download_path(name, downloads[name])}" for name in job.downloads}
            ),
            "mounts": Named("mount", {name: f"{ROOT}/mounts/{name}" for name in job.mounts}),
        }
    )


def download_path(name: str, download: Download) -> str:
    """Where it lies in a workspace."""
    return f"downloads/{name}" if download.unpack else f"downloads/{name}/{file_name(download)}"


def built_in_variables(job: Job, target: TargetPlan, downloads: Mapping[str, Download]) -> dict[str, str]:
    variables = job_variables(job, target, downloads)
    env = {
        "PIPELINE_ROOT": ROOT,
        "PIPELINE_TARGET": target.name,
        "PIPELINE_DEVICE": target.device,
        "PIPELINE_ARCHS": ";".join(target.archs),
        "SOURCE_DATE_EPOCH": _EPOCH,
        "CMAKE_PREFIX_PATH": ":".join([*(f"{ROOT}/steps/{name}" for name in job.needs), f"{ROOT}/venv", _IMAGE_PREFIX]),
        **devices.get(target.device).build_environment(target.archs),
        **{f"PIPELINE_{name.upper()}": str(variables[name]) for name in ("src", "out", "build")},
        **{f"PIPELINE_OPTION_{variable(name)}": text(value) for name, value in job.options.items()},
    }
    for axis, value in target.matrix.items():
        if isinstance(value, bool | int | str) and re.fullmatch(r"[\w.-]+", axis, re.ASCII):
            env[f"PIPELINE_MATRIX_{variable(axis)}"] = text(value)
    for table in ("step", "source", "download", "mount"):
        paths = variables[f"{table}s"]
        assert isinstance(paths, Named)
        env |= {f"PIPELINE_{table.upper()}_{variable(name)}": str(path) for name, path in paths.values.items()}
    return env


def environment(job: Job, target: TargetPlan, config: Config) -> dict[str, str]:
    env, variables = built_in_variables(job, target, config.downloads), job_variables(job, target, config.downloads)
    own = f"targets.{target.cell_of or target.name}", config.target(target.name)
    for key, table_ in (own, (f"steps.{job.name}", job.step)):
        for name, template in table_.env.items():
            with at_key(f"{key}.env.{name}"):
                env[name] = render(template, variables)
    return env
