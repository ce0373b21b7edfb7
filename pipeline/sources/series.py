"""Which patches a folder holds, and in which order."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from pipeline.common.errors import ConfigError
from pipeline.common.wording import first_few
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


def require_no_stray_patch(root: Path, folder: str, configured: Collection[str]) -> None:
    """Raises ConfigError for a patch below the folder that no series takes. `configured` are all patch folders."""
    known = {Path(os.path.normpath(root / each)) for each in configured}
    found = list(_not_taken_by_name(root / folder, known))
    for other in (other for other in known if found and (other / "series").exists()):
        names = _mentioned(other / "series")
        found = [file for file in found if not _is_among(os.path.relpath(file, other), names)]
    if found:
        raise ConfigError(
            f"no series would apply {first_few(sorted(os.path.relpath(file, root) for file in found))}. Patches are "
            f"the {' and '.join(SUFFIXES)} files directly in a folder that `patches` names, or those in its `series` "
            "file. To leave out a patch or a subfolder, write '# NAME' or '# NAME/' in that file."
        )


def _not_taken_by_name(folder: Path, patch_folders: Collection[Path]) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        is_patch_folder = Path(os.path.normpath(parent)) in patch_folders
        for file in (Path(parent, name) for name in files):
            if (is_patch(file) and not is_patch_folder) or _is_misnamed_patch(file):
                yield file


def _is_misnamed_patch(file: Path) -> bool:
    """A name such as `fix.patch.orig` or `fix.patch.disabled` says that the file is not meant."""
    if file.name.startswith(".") or any(suffix in file.name.lower() for suffix in SUFFIXES) or not file.is_file():
        return False
    with file.open("rb") as opened:
        return re.match(rb"From [0-9a-f]{40} |diff -|--- .*\n\+\+\+ ", opened.read(1000)) is not None


def _mentioned(series: Path) -> list[str]:
    """The lines of a `series` file, without the # of those that are left out."""
    return [line.strip().lstrip("# \t").removeprefix("./") for line in read_text(series).splitlines()]


def _is_among(name: str, lines: Collection[str]) -> bool:
    """Whether a line starts with this whole name, or with that of one of its folders and a slash."""
    names = [name, *(f"{folder}/" for folder in Path(name).parents[:-1])]
    return any(re.match(rf"{re.escape(each)}[:,]?(\s|$)", line) for each in names for line in lines)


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
    listed: dict[str, int] = {}
    for number, line in enumerate(read_text(series).splitlines(), 1):
        match = _LINE.fullmatch(line.strip())
        if not match:
            continue
        name = os.path.normpath(match[1])
        if name in listed:
            raise ConfigError(f"{series}:{number}: {name} is listed twice")
        if not (series.parent / name).is_file():
            raise ConfigError(f"{series}:{number}: there is no patch {name!r}")
        listed[name] = int(match[2] or 1)
    left_out = _mentioned(series)
    for name in present:
        if name not in listed and not _is_among(name, left_out):
            raise ConfigError(f"{series} does not mention {name}. List it, or write '# {name}' to leave it out")
    return listed
