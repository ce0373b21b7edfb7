"""Which patches a folder holds, and in which order."""

import os
import re
from pathlib import Path

from pipeline.common.errors import ConfigError
from pipeline.model.plan import Patch
from pipeline.storage.files import read_text
from pipeline.storage.ownership import write_file
from pipeline.storage.store import Store

SUFFIXES = (".patch", ".diff")
_LINE = re.compile(r"([^#].*?)(?:\s+-p\s*(\d))?(?:\s+#.*)?")


def read_series(root: Path, folder: str, store: Store) -> list[Patch]:
    """The patches directly in the folder, in byte order, or those that its `series` file lists."""
    here = root / folder
    if not here.is_dir():
        raise ConfigError(f"the patch folder {here} does not exist")
    present = _present(here)
    listed = _listed(here / "series", present) if (here / "series").exists() else dict.fromkeys(present, 1)
    return [
        Patch(name=os.path.normpath(f"{folder}/{name}"), digest=store.add_file(here / name), strip=strip)
        for name, strip in listed.items()
    ]


def write_series(folder: Path, order: list[str]) -> bool:
    """Write a `series` file, if one is needed to apply the patches in this order. Returns whether it changed."""
    series = folder / "series"
    if not series.exists() and order == [name for name in _present(folder) if name in order]:
        return False
    before = read_text(series).splitlines() if series.exists() else _present(folder)
    named = [
        (line, os.path.normpath(match[1]) if (match := _LINE.fullmatch(line.strip())) else None) for line in before
    ]
    # Comments, and patches that upstream already contains, keep their places.
    stays = [(line, name) for line, name in named if name is None or (folder / name).exists()]
    # A line keeps its -p option unless the patch was just rewritten in git's format, which needs -p1.
    lines = {name: line for line, name in stays if name and b"diff --git a/" not in (folder / name).read_bytes()}
    lines |= {name: line for line, name in stays if name and " -p" not in line}
    queue = [lines.get(name, name) for name in order]
    after = [queue.pop(0) if name in order else line for line, name in stays] + queue
    if after != before:
        old = series.read_bytes() if series.exists() else None
        write_file(series, "".join(f"{line}\n" for line in after).encode(), replaces=old)
    return after != before


def _present(folder: Path) -> list[str]:
    return sorted((file.name for file in folder.iterdir() if is_patch(file)), key=os.fsencode)


def is_patch(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES and not file.name.startswith(".") and file.is_file()


def _listed(series: Path, present: list[str]) -> dict[str, int]:
    text = read_text(series)
    listed: dict[str, int] = {}
    for number, line in enumerate(text.splitlines(), 1):
        match = _LINE.fullmatch(line.strip())
        if not match:
            continue
        name = os.path.normpath(match[1])
        if name in listed:
            raise ConfigError(f"{series}:{number}: {name} is listed twice")
        if not (series.parent / name).is_file():
            raise ConfigError(f"{series}:{number}: there is no patch {name!r}")
        listed[name] = int(match[2] or 1)
    comments = (re.fullmatch(r"#[#\s]*(.*)", line.strip()) for line in text.splitlines())
    left_out = [comment[1].removeprefix("./") for comment in comments if comment]
    for name in present:
        if name not in listed and not any(re.match(rf"{re.escape(name)}[:,]?(\s|$)", each) for each in left_out):
            raise ConfigError(f"{series} does not mention {name}. List it, or write '# {name}' to leave it out")
    return listed
