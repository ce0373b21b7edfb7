"""Devices: architectures, finding GPUs, and handing them to a container."""

from pipeline.common.registry import DEVICES
from pipeline.devices.base import Device


def get(name: str) -> Device:
    device: Device = DEVICES.load(name)()
    return device
