"""Requirement files, read as the lines that pip would see."""

import re
from collections.abc import Iterator
from pathlib import Path

from pipeline.errors import ConfigError
from pipeline.project import read_text

CONSTRAINT = "#constraint "
"""Marks a line that came from a `-c` file, until the set is written."""


def read_requirements(file: Path, within: tuple[Path, ...] = ()) -> Iterator[str]:
    """The file's lines, with those of the files that it includes. Comments do not rebuild an image."""
    if file.resolve() in within:
        raise ConfigError(f"{file} includes itself")
    for raw in read_text(file).replace("\\\n", " ").splitlines():
        line = " ".join(re.sub(r"(^|\s)#.*", "", raw).split())
        include = re.fullmatch(r"(-r|-c|--requirement|--constraint)[ =]?(.+)", line)
        if include and "://" not in include[2]:
            mark = CONSTRAINT if include[1] in ("-c", "--constraint") else ""
            yield from (
                mark + found for found in read_requirements(file.parent / include[2], (*within, file.resolve()))
            )
        elif line:
            yield line


def set_files(lines: list[str]) -> dict[str, str]:
    """The files of one requirement set, by name."""
    constraints = [line.replace(CONSTRAINT, "") for line in lines if line.startswith(CONSTRAINT)]
    wanted = [line for line in lines if not line.startswith(CONSTRAINT)]
    if not constraints:
        return {"requirements.txt": "".join(f"{line}\n" for line in wanted)}
    return set_files([*wanted, "-c constraints.txt"]) | {"constraints.txt": "\n".join(constraints) + "\n"}
