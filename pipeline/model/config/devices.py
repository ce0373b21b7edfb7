"""`[devices.NAME]`."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from pipeline.common.registry import DEVICES
from pipeline.devices import described
from pipeline.model.config.base import OneOrMany, Table
from pipeline.model.config.decode import BadKey

_OTHER_TEMPLATES = ("base", "platform", "step")


class DeviceDescription(Table, frozen=True, kw_only=True):
    """An accelerator that nox-pipeline does not know."""

    list: str
    visible: str | None = None
    nodes: OneOrMany = ()
    mounts: OneOrMany = ()
    probe: str | None = None

    def __post_init__(self) -> None:
        for path in (*self.nodes, *self.mounts):
            if not path.startswith("/") or "{{" in described.ID.sub("", path):
                raise ValueError(f"{path!r} must be an absolute path, with no other template than {{{{ id }}}}")
        if self.visible is not None and not re.fullmatch(r"[A-Za-z_]\w*", self.visible, re.ASCII):
            raise ValueError(f"`visible` is the name of a variable, and {self.visible!r} is none")
        if not (self.visible or any(map(described.ID.search, self.nodes))):
            raise ValueError("nothing tells a worker which unit is its own. Set `visible`, or put {{ id }} in `nodes`")


def register_devices(descriptions: Mapping[str, DeviceDescription], root: Path) -> None:
    """They take the place of another project's. `list` runs on the host, so a bundle must never give them."""
    DEVICES.described = {}
    for name in descriptions:
        if not re.fullmatch(r"[a-z][a-z0-9]*([_-][a-z0-9]+)*", name):
            raise BadKey("devices", f"{name!r} is not valid: a name is lowercase words, joined by '-' or '_'")
        if name in DEVICES or name in _OTHER_TEMPLATES:
            raise BadKey(f"devices.{name}", "this name is taken. Choose another")
    DEVICES.described = {name: partial(described.Described, name, each, root) for name, each in descriptions.items()}
