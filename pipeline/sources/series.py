"""Which patches a folder holds, and in which order."""

import os
import re
from pathlib import Path

from pipeline.errors import ConfigError
from pipeline.plan import Patch
from pipeline.project import read_text
from pipeline.store import Store

SUFFIXES = (".patch", ".diff")


def read_series(root: Path, folder: str, store: Store) -> list[Patch]:
    """The patches directly in the folder, in byte order, or those that its `series` file lists."""
    here = root / folder
    if not here.is_dir():
        raise ConfigError(f"the patch folder {here} does not exist")
    present = sorted((f.name for f in here.iterdir() if is_patch(f)), key=os.fsencode)
    listed = _listed(here / "series", present) if (here / "series").exists() else dict.fromkeys(present, 1)
    return [
        Patch(name=os.path.normpath(f"{folder}/{name}"), digest=store.add_file(here / name), strip=strip)
        for name, strip in listed.items()
    ]


def is_patch(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES and not file.name.startswith(".") and file.is_file()


def _listed(series: Path, present: list[str]) -> dict[str, int]:
    text = read_text(series)
    listed: dict[str, int] = {}
    for number, line in enumerate(text.splitlines(), 1):
        match = re.fullmatch(r"([^#].*?)(?:\s+-p\s*(\d))?(?:\s+#.*)?", line.strip())
        if not match:
            continue
        name = os.path.normpath(match[1])
        if name in listed:
            raise ConfigError(f"{series}:{number}: {name} is listed twice")
        if not (series.parent / name).is_file():
            raise ConfigError(f"{series}:{number}: there is no patch {name!r}")
        listed[name] = int(match[2] or 1)
    for name in present:
        if name not in text:
            raise ConfigError(f"{series} does not mention {name}. List it, or write '# {name}' to leave it out")
    return listed
