"""Masks the free text in a record or a plan, and leaves the names, statuses, keys and paths that code reads back."""

import copy
import re
from typing import Any, TypeVar, cast

import msgspec
from msgspec.structs import force_setattr

from pipeline.common.locations import ROOT
from pipeline.common.masking import Masker, mask_urls, without_credentials

T = TypeVar("T")

_FREE_TEXT = {
    *("reason", "why", "summary", "detail", "facts", "message", "stack", "output", "problems", "warnings", "notes"),
    *("description", "run", "prepare", "assertions", "dockerfile", "when", "Job.skip"),
    *("env", "args", "flags", "config_settings", "Job.options", "TargetPlan.options"),
    # A test's id holds the values of its parameters.
    *("TestResult.id", "TestResult.script", "Process.tests", "Selection.replay"),
}
"""The fields that hold what a user typed or a program printed, as `field` or `Struct.field`."""

_OWN_VARIABLES = ("PIPELINE_TARGET", "PIPELINE_DEVICE", "PIPELINE_ARCHS")
_WORKSPACE_PATHS = re.compile(rf"{ROOT}(/\S*)?")


def redacted(value: T, masker: Masker) -> T:
    """A copy with its free text and its URLs masked. The keys of a mapping are never changed."""

    def visit(item: Any, is_text: bool) -> Any:
        if isinstance(item, str):
            if "://" in item:
                return masker(without_credentials(item))
            return masker(item) if is_text and not _WORKSPACE_PATHS.fullmatch(item) else item
        if isinstance(item, msgspec.Struct):
            item = copy.copy(item)
            for field in item.__struct_fields__:
                is_text = field in _FREE_TEXT or f"{type(item).__name__}.{field}" in _FREE_TEXT
                force_setattr(item, field, visit(getattr(item, field), is_text))
            return item
        if isinstance(item, dict):
            return {key: visit(each, is_text and key not in _OWN_VARIABLES) for key, each in item.items()}
        return type(item)(visit(each, is_text) for each in item) if type(item) in (list, tuple) else item

    if not masker.values and mask_urls(text := msgspec.json.encode(value).decode()) == text:
        return value
    return cast(T, visit(value, False))
