"""Labels a built wheel, splits off its debug symbols and repairs it. The new wheel takes the old one's place."""

from __future__ import annotations

import argparse
import json
import mmap
import platform
import subprocess
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import wheel_archive, wheel_repair
else:  # This file runs as a script.
    import wheel_archive
    import wheel_repair


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("wheel", type=Path)
    parser.add_argument("answer", type=Path, help="gets the new wheel's name")
    parser.add_argument("--local-version", default="")
    parser.add_argument("--requirement", action="append", default=[])
    parser.add_argument("--split-debug", action="store_true")
    parser.add_argument("--platform", default="")
    parser.add_argument("--driver", action="append", default=[])
    parser.add_argument("--needed-step", action="append", default=[], type=Path)
    parser.add_argument("--sources", type=Path, help="JSON: the sources of each library, by the hash of its code")
    return parser.parse_args()


def unstripped_binaries(folder: Path) -> list[Path]:
    found = wheel_repair.binaries_in(folder)
    return [binary for binary in found if b" .symtab " in subprocess.check_output(["readelf", "-SW", binary])]


def forget_temporary_names(folder: Path) -> None:
    """nvcc leaves the name of a temporary file among the symbols, and that name has its process id in it."""
    for binary in unstripped_binaries(folder):
        with binary.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            is_from_nvcc = data.find(b"\0tmpxft_") >= 0
        if is_from_nvcc:
            subprocess.check_call(["objcopy", "--wildcard", "--strip-symbol=tmpxft_*", binary])


def split_debug(folder: Path, debug: Path) -> None:
    """gdb finds `NAME.debug` by the link that is left in `NAME`."""
    for binary in unstripped_binaries(folder):
        symbols = debug / f"{binary.relative_to(folder)}.debug"
        symbols.parent.mkdir(parents=True, exist_ok=True)
        subprocess.check_call(["objcopy", "--only-keep-debug", binary, symbols])
        subprocess.check_call(["objcopy", "--strip-unneeded", f"--add-gnu-debuglink={symbols}", binary])


def main() -> None:
    arguments = parse_arguments()
    out, name, scratch = arguments.wheel.parent, arguments.wheel.name, arguments.answer.with_name("finishing")
    wheel_archive.unpack(arguments.wheel, folder := scratch / "built")
    arguments.wheel.unlink()  # A failed step must not leave a wheel that looks finished.
    for requirement in arguments.requirement:
        wheel_archive.add_requirement(folder, requirement)
    if arguments.local_version:
        name = wheel_archive.add_local_version(folder, name, arguments.local_version)
    forget_temporary_names(folder)  # These two come first: objcopy can damage a file that patchelf has changed.
    if arguments.split_debug:
        split_debug(folder, out / "debug")
    if arguments.platform:
        tag = f"{arguments.platform}_{platform.machine()}"
        sources = json.loads(arguments.sources.read_bytes())
        folder, name = wheel_repair.repair(folder, name, tag, arguments.driver, arguments.needed_step, sources)
    wheel_archive.pack(folder, out / name)
    arguments.answer.write_text(name, encoding="utf-8")


if __name__ == "__main__":
    main()
