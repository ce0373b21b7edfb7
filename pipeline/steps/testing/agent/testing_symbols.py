"""Prints a file of testing_crash.c as a stack with functions and lines, using the image's binutils.

Usage: testing_symbols.py FILE, which is one crash's stack or testing_hangs.py's list `hung`.
"""

from __future__ import annotations

import itertools
import json
import os
import re
import signal
import subprocess
import sys
from typing import Iterator

_MOST_LINES = 48
_MOST_PROCESSES = 16


def tool(*argv: str) -> list[str]:
    try:
        return subprocess.run(argv, capture_output=True, text=True, errors="replace").stdout.splitlines()
    except OSError:
        return []


def from_debug_information(file: str, addresses: list[int]) -> dict[int, list[str]]:
    """By address: its function and line, after those of the functions that were inlined there."""
    found: dict[int, list[str]] = {}
    lines = iter(tool("addr2line", "--addresses", "--functions", "--inlines", "-C", "-e", file, *map(hex, addresses)))
    for line in lines:
        if line.startswith("0x"):
            places = found[int(line, 16)] = []
        elif place := re.match(r"(.+):([1-9]\d*)", next(lines, "")):
            source = os.path.normpath(place[1])
            source = source[len(os.environ["PIPELINE_SRC"]) + 1 :] if _in_project(source) else source
            places.append(f"{line} at {source}:{place[2]}")
    return {address: places for address, places in found.items() if places}


def _in_project(path: str) -> bool:
    return path.startswith(os.environ["PIPELINE_SRC"] + "/")


def from_symbols(file: str, addresses: list[int]) -> dict[int, list[str]]:
    """Only a symbol that covers the address counts. In a stripped file, addr2line would name the nearest one."""
    listing = ["nm", "--print-size", "--defined-only", "--no-sort", file]
    names = {}
    for line in tool(*listing) or tool(*listing, "--dynamic"):
        if len(columns := line.split()) == 4:
            start, size = int(columns[0], 16), int(columns[1], 16)
            names.update({each: columns[3].partition("@")[0] for each in addresses if 0 <= each - start < size})
    demangled = tool("c++filt", "--", *names.values()) if names else []
    return {address: [name] for address, name in zip(names, demangled or names.values())}


def described(frames: list[tuple[str, int]]) -> Iterator[str]:
    known = {}
    for file in {file for file, _ in frames if os.path.isfile(file)}:
        addresses = sorted({address for other, address in frames if other == file})
        known[file] = from_debug_information(file, addresses)
        if unknown := [address for address in addresses if address not in known[file]]:
            known[file].update(from_symbols(file, unknown))
    number = 0
    for (file, address), repeats in itertools.groupby(frames):
        for place in known.get(file, {}).get(address, ["??"]):
            yield f"  #{number} {place} ({os.path.basename(file)}{'+' if file else ''}{address:#x})"
        if (count := len(list(repeats))) > 1:
            yield f"  ... the same frame {count - 1} more time(s)"
        number += count


def print_stack(path: str, *, crashed: bool = True) -> None:
    with open(path, errors="replace") as file:
        (number, _, program), *rest = (line.partition(" ") for line in file.read().splitlines())
    # Python's faulthandler gets the signal first and raises it again, so the crash is the last interrupted frame.
    first = max((index for index, (interrupted, _, _) in enumerate(rest) if interrupted == "1"), default=0)
    frames = [(name, int(address, 16)) for address, _, name in (line.partition(" ") for _, _, line in rest[first:])]
    lines, most = list(described(frames)), _MOST_LINES if crashed else _MOST_LINES // 4
    cause = f" at {signal.Signals(int(number, 16)).name}" if crashed else ""
    print(f"Native stack of {os.path.basename(program)}{cause}, innermost first:")
    print(*lines[:most], *(["  ..."] if lines[most:] else []), sep="\n")


def print_hung(path: str) -> None:
    with open(path) as file:
        commands = list(json.load(file).items())
    for pid, command in commands[:_MOST_PROCESSES]:
        print(f"\nProcess {pid} was still running: {command[:200]}")
        if os.path.exists(f"{path}-{pid}-python"):
            with open(f"{path}-{pid}-python", errors="replace") as file:
                print(re.sub(r"((?:  File .*\n){12})(?:  .*\n)+", r"\1  ...\n", file.read()), end="")  # Of each thread.
        if os.path.exists(f"{path}-{pid}"):
            print_stack(f"{path}-{pid}", crashed=False)
    if more := len(commands[_MOST_PROCESSES:]):
        print(f"\nAnd {more} more processes.")


if __name__ == "__main__":
    (print_hung if os.path.basename(sys.argv[1]) == "hung" else print_stack)(sys.argv[1])
