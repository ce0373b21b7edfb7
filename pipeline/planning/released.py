"""The frozen reader: the hashes that releases up to 7664d89 stored, worked out from the data in images/released."""

import tomllib
from functools import cache
from typing import Any

import msgspec

from pipeline.common.locations import DATA
from pipeline.model.inputs import keys_of, part_name, written_keys
from pipeline.model.plan import Job, Plan
from pipeline.model.trees import Entry, digest_of
from pipeline.planning.definitions import define, user_variables

_FOLDER = DATA / "images/released"


@cache
def _data(name: str) -> dict[str, Any]:
    return tomllib.loads((_FOLDER / f"{name}.toml").read_text(encoding="utf-8"))


def export_hashes(plan: Plan, job: Job, version: int) -> dict[str, str]:
    """The job's `made_from` in version 1 or 2 of results.tar."""
    definition = define(plan, job)
    if version == 1:
        target = definition.target
        settings = [_as_released(job.step, 1), target.device, target.toolkit, target.archs, target.python]
        return {
            "project's files": digest_of(plan.project.files),
            "step's settings": digest_of([*settings, *filter(None, [target.platform, target.cpu_baseline])]),
            "options": digest_of(job.options),
            "patches": digest_of(_as_released([plan.targets[job.target].sources[n].patches for n in job.sources], 1)),
        }
    ours = tuple(_data("exports")["variables"].split())
    env = {name: value for name, value in job.env.items() if name.startswith(ours) and not job.step.passes(name)}
    parts = _released_keys(definition, 2) | {"env": env | user_variables(plan, job)}
    return {part_name(name): digest_of(_as_released(value, 2)) for name, value in parts.items()}


def _released_keys(table: msgspec.Struct, version: int) -> dict[str, Any]:
    """The keys that it had then. A newer key follows if it is set, so that the hash differs."""
    data, values = _data("exports"), keys_of(table)
    names = [name for each in reversed(type(table).__mro__) for name in data["keys"].get(each.__name__, "").split()]
    newer = data["not-in-version-1"].split() if version == 1 else ()
    return {name: values[name] for name in names if name not in newer} | written_keys(table)


def _as_released(value: object, version: int) -> object:
    if isinstance(value, msgspec.Struct) and not isinstance(value, Entry):
        keys = {name: _as_released(item, version) for name, item in _released_keys(value, version).items()}
        return msgspec.Raw(msgspec.json.encode(keys))  # `digest_of` would sort them.
    if isinstance(value, dict):
        return {name: _as_released(value[name], version) for name in sorted(value)}
    return [_as_released(item, version) for item in value] if isinstance(value, list | tuple) else value
