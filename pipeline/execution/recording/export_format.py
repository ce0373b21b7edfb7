"""The manifest of results.tar."""

import msgspec

from pipeline.execution.state import Origin
from pipeline.model.plan import Objections
from pipeline.model.record import BuiltImage
from pipeline.storage.results import Result

VERSION = 4


class Exported(msgspec.Struct, kw_only=True, omit_defaults=True):
    result: Result
    image: BuiltImage
    wheel_pins: tuple[str, ...]
    """This and `image` are for the bundle of a later job that fails."""
    shard: tuple[int, int] = (1, 1)
    origin: Origin = Origin()

    made_from: dict[str, str] = {}
    """Before version 4, this and the fields below stood in place of the result's receipt."""
    read: dict[str, str] | None = None
    objections: Objections | None = None
    commit: str | None = None


class Export(msgspec.Struct, kw_only=True):
    version: int = VERSION
    jobs: dict[str, Exported]
    commits: dict[str, str]
    """By source."""
    shards: dict[str, Exported] = {}
    """Kept apart from `jobs`, since one shard's pass must never stand for the step's."""
