"""The present state of what a compile can depend on: files, programs on PATH, the processor and variables."""

from __future__ import annotations

import hashlib
import os
import stat
import time
from contextlib import suppress

LOOKED_AT, READ, ON_PATH, PROCESSOR = "l", "r", "p", "c"
"""The first letter of an input. The rest is its path or its name."""
MISSING = "-"
ELF = b"\x7fELF"

_IDLE_VARIABLES = {"_", "COLUMNS", "HOSTNAME", "MAKEFLAGS", "OLDPWD", "PATH", "SHLVL", "TERM", "TMPDIR"}
"""Compilers and shells name these, but they leave no mark on an object. What PATH finds is an input of its own."""
_PROCESSOR_LINES = (b"vendor_id", b"cpu family", b"model", b"stepping", b"cache size", b"flags", b"Features", b"CPU ")
_SETTLED_NS = 2 * 10**9
"""A file that is younger could change again and keep its times."""


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def append(path: str, data: bytes) -> None:
    """In one write, since compiles run in parallel."""
    with open(path, "ab", buffering=0) as file:
        file.write(data)


def stamp(status: os.stat_result) -> str:
    """As trace_files.c writes it. Every change to a file changes its ctime, which no program can set."""
    return f"{status.st_ino}:{status.st_size}:{status.st_ctime_ns}"


def which(name: str, env: dict[str, str]) -> str | None:
    paths = (os.path.join(folder, name) for folder in env.get("PATH", os.defpath).split(":"))
    return next((path for path in paths if os.access(path, os.X_OK) and os.path.isfile(path)), None)


class Inputs:
    """`notes` is a file in which the compiles of one run share what they have learnt from files' contents."""

    def __init__(self, env: dict[str, str], notes: str) -> None:
        self.env, self._notes_file = env, notes
        self._states: dict[str, str] = {}
        self._new_notes: list[str] = []
        words = []
        with suppress(OSError):
            words = read(notes).decode().split()
        self._notes = dict(zip(words[::2], words[1::2]))

    def state(self, name: str) -> str:
        if (state := self._states.get(name)) is None:
            state = self._states[name] = self._find_state(name[0], name[1:])
        return state

    def _find_state(self, kind: str, path: str) -> str:
        if kind == ON_PATH:
            return which(path, self.env) or MISSING
        if kind == PROCESSOR:
            lines = {line for line in read(path).splitlines() if line.startswith(_PROCESSOR_LINES)}
            return digest(b"\n".join(sorted(lines)))
        link = ""
        try:
            if stat.S_ISLNK((status := os.lstat(path)).st_mode):
                link = f"{os.readlink(path)} "
                status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                names = os.fsencode("/".join(sorted(os.listdir(path)))) if kind == READ else b""
                return f"{link}{stat.S_IFMT(status.st_mode)} {digest(names)}"
            if kind == LOOKED_AT:
                return f"{link}{status.st_mode & stat.S_IXUSR} {status.st_size}"
            content = self._notes.get(key := stamp(status)) or self._note(key, status, digest(read(path)))
            return f"{link}{status.st_mode & stat.S_IXUSR} {content}"
        except OSError as error:
            return link + (MISSING if isinstance(error, FileNotFoundError) else f"error {error.errno}")

    def variables(self) -> dict[str, str]:
        """A hash of each value. A compile that uses the network is never stored, so proxies do not count."""
        names = [name for name in self.env.keys() - _IDLE_VARIABLES if not name.startswith("CCACHE_")]
        return {name: digest(os.fsencode(self.env[name]))[:16] for name in names if not name.lower().endswith("_proxy")}

    def names_variable(self, path: str, variable: str) -> bool:
        """No trace shows which variables a program reads, but it, a library or a script must hold their names."""
        name = os.fsencode(variable)
        key = f"{stamp(status := os.stat(path))}:{name.hex()}"
        if key not in self._notes:
            if (data := read(path)).startswith(ELF):
                # A compiler uses that one only to tell the time, and a compile that does so is never stored.
                found = variable != "SOURCE_DATE_EPOCH" and name + b"\0" in data
            else:
                found = name in data
            return self._note(key, status, str(found)) == "True"
        return self._notes[key] == "True"

    def _note(self, key: str, status: os.stat_result, value: str) -> str:
        if status.st_ctime_ns < time.time_ns() - _SETTLED_NS:
            self._notes[key] = value
            self._new_notes.append(f"{key} {value}\n")
        return value

    def share_notes(self) -> None:
        if self._new_notes:
            append(self._notes_file, "".join(self._new_notes).encode())
