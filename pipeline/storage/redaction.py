"""Masks every string of a record, a plan or a result, without changing the names and statuses that code reads back."""

import copy
import re
from collections.abc import Callable
from typing import Any, TypeVar, cast

import msgspec
from msgspec.structs import force_setattr, replace

from pipeline.common.host_values import fingerprint, is_plain
from pipeline.common.locations import ROOT
from pipeline.common.masking import MASK, Masker, mask_urls, without_credentials
from pipeline.model.plan import Job, Plan
from pipeline.model.record import Findings

T = TypeVar("T")
_Mask = Callable[[Masker, str], str]

_OWN_VARIABLES = ("PIPELINE_TARGET", "PIPELINE_DEVICE", "PIPELINE_ARCHS")
_WORKSPACE_PATHS = re.compile(rf"{ROOT}(/\S*)?")


def _in_text(masker: Masker, text: str) -> str:
    return _in_name(masker, text) if _WORKSPACE_PATHS.fullmatch(text) else masker(without_credentials(text))


def _in_name(masker: Masker, text: str) -> str:
    """A secret that is a common word stays, since it may equal a step's name or a status."""
    return masker(without_credentials(text)) if "://" in text else masker.in_names.without_secrets(text)


def _in_argument(masker: Masker, text: str) -> str:
    """A build splits a variable such as CFLAGS, so each part of a withheld value counts."""
    is_withheld = any(text in value for value in masker.withheld.values()) and not is_plain("", text)
    return MASK if is_withheld else _in_text(masker, text)


def _in_test_id(masker: Masker, text: str) -> str:
    return mask_urls(masker.in_test_id(text))


_FREE_TEXT = (
    *("reason", "why", "findings", "warnings", "notes", "description", "run", "prepare", "assertions", "dockerfile"),
    *("when", "Job.skip", "env", "args", "flags", "config_settings", "Job.options", "TargetPlan.options"),
)
_MASKS: dict[str, _Mask] = {
    **dict.fromkeys(_FREE_TEXT, _in_text),
    **dict.fromkeys(("name", "status", "outcome", "runner", "file", "module", "collected_digest", "gpus"), _in_name),
    **dict.fromkeys(("TestResult.id", "TestResult.script", "Process.tests", "Selection.replay"), _in_test_id),
    **dict.fromkeys(("Compile.flags", "Switch.value"), _in_argument),
    "secrets_digest": lambda *_: MASK,
}
"""By `field` or `Struct.field`. Any other field is masked like the one that holds it, and at the top like a name."""


def redacted(value: T, masker: Masker) -> T:
    """A masked copy. A string by itself, or in lists and mappings, is free text."""
    if not (masker.values or masker.withheld) and mask_urls(text := msgspec.json.encode(value).decode()) == text:
        return value
    withheld = masker.withheld

    def visit(item: Any, masker: Masker, mask: _Mask) -> Any:
        if isinstance(item, str):
            return mask(masker, item)
        if isinstance(item, msgspec.Struct):
            masker = masker.exact if isinstance(item, Plan) else masker
            item = _withholding(item, withheld) if isinstance(item, Job) else copy.copy(item)
            for field in item.__struct_fields__:
                own = _MASKS.get(f"{type(item).__name__}.{field}") or _MASKS.get(field, mask)
                force_setattr(item, field, visit(getattr(item, field), masker, own))
            return item
        if isinstance(item, dict):
            return {
                visit(key, masker, _in_name): visit(each, masker, _in_name if key in _OWN_VARIABLES else mask)
                for key, each in item.items()
            }
        return type(item)(visit(each, masker, mask) for each in item) if type(item) in (list, tuple) else item

    is_text = isinstance(value, Findings) or not isinstance(value, msgspec.Struct)
    return cast(T, visit(value, masker, _in_text if is_text else _in_name))


def _withholding(job: Job, values: dict[str, str]) -> Job:
    names = [name for name, value in job.env.items() if values.get(name) == value and job.step.passes(name)]
    return replace(
        job,
        env={name: value for name, value in job.env.items() if name not in names},
        withheld=job.withheld | {name: fingerprint(name, values[name]) for name in names},
    )
