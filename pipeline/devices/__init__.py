"""Devices. Each is a module here, a data file in images/ and a template in templates/."""

import importlib
from typing import cast

from pipeline.common.locations import DATA
from pipeline.devices.base import Device


def names() -> list[str]:
    return sorted(path.stem for path in (DATA / "images").glob("*.toml"))


def get(name: str) -> Device:
    return cast(Device, importlib.import_module(f"{__name__}.{name}"))
