"""The Container Device Interface: which devices an engine can be asked for by name."""

import re
from pathlib import Path

from pipeline.devices.base import EngineFacts

FOLDERS = (Path("/etc/cdi"), Path("/var/run/cdi"))


def device_names(kind: str, engine: EngineFacts) -> set[str]:
    """Such as "0" and "all" for the kind `nvidia.com/gpu`. The specifications are read if the engine does not tell."""
    if not engine.cdi:
        return set()
    if engine.cdi_devices is not None:
        return {device.removeprefix(f"{kind}=") for device in engine.cdi_devices if device.startswith(f"{kind}=")}
    files = [file for folder in FOLDERS for file in folder.glob("*") if file.suffix in (".yaml", ".json")]
    texts = [file.read_text(errors="replace") for file in files]
    return {name for text in texts if kind in _values("kind", text) for name in _values("name", text)}


def _values(key: str, text: str) -> list[str]:
    """In YAML or JSON."""
    return re.findall(rf"""(?<![\w./-])["']?{key}["']?\s*:\s*["']?([\w./:-]+)""", text)
