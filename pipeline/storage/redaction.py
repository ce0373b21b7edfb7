"""Masks the free text in a record or a plan, and leaves the names, statuses, keys and paths that code reads back."""

import copy
import re
from collections.abc import Callable
from typing import Any, TypeVar, cast

import msgspec
from msgspec.structs import force_setattr

from pipeline.common.locations import ROOT
from pipeline.common.masking import Masker, mask_urls, without_credentials

T = TypeVar("T")

_FREE_TEXT = {
    *("reason", "why", "summary", "detail", "facts", "message", "stack", "output", "problems", "warnings", "notes"),
    *("description", "run", "prepare", "assertions", "dockerfile", "when", "Job.skip"),
    *("env", "args", "flags", "config_settings", "Job.options", "TargetPlan.options", "Suite.filter"),
}
"""The fields that hold what a user typed or a program printed, as `field` or `Struct.field`."""

_TEST_IDS = {"TestResult.id", "TestResult.script", "Process.tests", "Selection.replay"}

_OWN_VARIABLES = ("PIPELINE_TARGET", "PIPELINE_DEVICE", "PIPELINE_ARCHS")
_WORKSPACE_PATHS = re.compile(rf"{ROOT}(/\S*)?")


def redacted(value: T, masker: Masker) -> T:
    """A copy with its free text and its URLs masked. The keys of a mapping are never changed."""

    def in_text(text: str) -> str:
        return text if _WORKSPACE_PATHS.fullmatch(text) else masker(without_credentials(text))

    def in_structure(text: str) -> str:
        return in_text(text) if "://" in text else text

    def mask_for(struct: str, field: str) -> Callable[[str], str]:
        if f"{struct}.{field}" in _TEST_IDS:
            return masker.in_test_id
        return in_text if field in _FREE_TEXT or f"{struct}.{field}" in _FREE_TEXT else in_structure

    def visit(item: Any, mask: Callable[[str], str]) -> Any:
        if isinstance(item, str):
            return mask(item)
        if isinstance(item, msgspec.Struct):
            item = copy.copy(item)
            for field in item.__struct_fields__:
                force_setattr(item, field, visit(getattr(item, field), mask_for(type(item).__name__, field)))
            return item
        if isinstance(item, dict):
            return {key: visit(each, in_structure if key in _OWN_VARIABLES else mask) for key, each in item.items()}
        return type(item)(visit(each, mask) for each in item) if type(item) in (list, tuple) else item

    if not masker.values and mask_urls(text := msgspec.json.encode(value).decode()) == text:
        return value
    return cast(T, visit(value, in_structure))
