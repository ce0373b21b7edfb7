"""A step's settings as a field of other data, where only the value of `kind` says which class they are."""

from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from pipeline.common.registry import KINDS, SESSION_KINDS
from pipeline.model.config.base import Step

if TYPE_CHECKING:
    AnyStep = Step
else:
    AnyStep = Annotated[Any, msgspec.Meta(title="step")]  # msgspec leaves it to `stored_step` and decode.py.


def stored_step(table: object) -> Step:
    kind = str(table.get("kind")) if isinstance(table, dict) else ""
    settings: type[Step] = (SESSION_KINDS if kind in SESSION_KINDS.built_in else KINDS).load(kind)
    return msgspec.convert(table, settings)
