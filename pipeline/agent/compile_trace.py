"""Works out a compile's inputs and outputs from the log of trace_files.c."""

from __future__ import annotations

import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

_LOOKS, _READS, _RUNS, _CREATES, _MODIFIES, _REMOVES, _UNKNOWN = "lrxcmd?"
"""The uses of a path in the log."""
LOOKED_AT, READ, PROGRAM, ON_PATH, PROCESSOR, TWINS = "lrxpct"
"""The first letter of an input's name, as in input_states.h."""
MISSING, ELF = "-", b"\x7fELF"
_NO_INPUT = re.compile(
    r"/dev/(null|zero|u?random|tty)$|/sys/(devices/system|fs/cgroup|kernel/mm)/"
    r"|/proc/(meminfo|stat|sys/.*|(self|\d+)/(exe|maps|stat|statm|status|auxv|cgroup|mountinfo))$"
)
"""What tells a program about itself, or how much room it has."""
_OWN_LIBRARY = "/log_in_process.so"
_SOURCE_TEXT = re.compile(r"/include/|\.([ch](c|h|pp|xx|\+\+)?|cuh?|inc|inl|[it]pp|tcc|def|gch|pch|gcm|pcm)$")
_ALWAYS_ASK_THE_TIME = ("cudafe++", "cicc")
"""nvcc gives them text in which the host's compiler has already replaced `__DATE__`."""
_TIME_MACRO = re.compile(rb"__(DATE|TIME|TIMESTAMP)__")
_COMPARES_TIMES = re.compile(rb"(GCC|clang)\s+dependency")
_NATIVE = re.compile(rb"=native|-xHost")


class Unprovable(Exception):
    """Nothing can show that a later compile would give the same."""


def _stamp(status: os.stat_result) -> str:
    """As trace_files.c writes it."""
    return f"{status.st_ino}:{status.st_size}:{status.st_ctime_ns}"


class Trace:
    def __init__(self, log: bytes, command: list[str], env: dict[str, str]) -> None:
        records = [line.split(" ", 3) for line in dict.fromkeys(os.fsdecode(log).split("\0")[:-1])]
        if not records:
            raise Unprovable("ptrace or seccomp is not available to it")
        if any(use == _UNKNOWN for use, *_ in records):
            raise Unprovable("it used more than files, such as its standard input or the network")
        self._env = env
        self._found: dict[str, str] = {}
        """By input: the stamp of what the compile found there."""
        self.outputs: list[str] = []
        self._sort([each for each in records if not (_NO_INPUT.match(each[3]) or each[3].endswith(_OWN_LIBRARY))])
        files = [name[1:] for name in self._found if name[0] == READ and os.path.isfile(name[1:])]
        self._programs = {path for path in files if not _SOURCE_TEXT.search(path) or os.access(path, os.X_OK)}
        """The files that are not plainly source code: programs, libraries, scripts, specs and response files."""
        settings = os.fsencode(" ".join([*command, *env.values()]))
        self._refuse_the_clock(records, settings, files)
        _refuse_comparing_times(settings)
        by_content = defaultdict(list)
        for path in files:  # One that includes PyTorch has thousands, so each is read only once.
            if text := _text(path):
                _refuse_comparing_times(text)
                by_content[hash(text)].append(path)
        self._twins = [paths for paths in by_content.values() if len(paths) > 1]
        """The groups of files that have the same content."""
        self._is_native = _mentioned(_NATIVE, settings, self._programs)

    def _sort(self, records: list[list[str]]) -> None:
        """Into inputs and outputs. A temporary file is neither."""
        changed_names = {os.path.basename(path) for use, _, _, path in records if use in (_CREATES, _REMOVES)}
        made: dict[str, tuple[str, str]] = {}
        seen: list[tuple[str, str, str, str]] = []
        for use, _, found, path in records:
            real = os.path.realpath(path) if path[path.rfind("/") + 1 :] in changed_names else path
            if path.startswith(("/dev/", "/proc/")) and not path.startswith("/dev/shm/") and path != "/proc/cpuinfo":
                if use != _LOOKS:
                    raise Unprovable(f"it opened {path}")
            elif use == _CREATES:
                made.setdefault(real, (path, found))
            elif real not in made:
                seen.append((use, found, path, real))
        temporary = os.path.join(self._env.get("TMPDIR", "/tmp"), "")
        for use, found, path, real in seen:
            if use == _MODIFIES or (found != MISSING and use == (_READS if real in made else _REMOVES)):
                raise Unprovable(f"it changed {path}, which was there before")
            # The folder for temporary files may be another one each time, and nvcc lists it to tidy up.
            if real not in made and not temporary.startswith(f"{path.rstrip('/')}/"):
                self._found.setdefault((READ if use in (_READS, _RUNS) else LOOKED_AT) + path, found)
        for path, found in made.values():
            if os.path.isfile(path) and _stamp(os.stat(path)) == found:
                raise Unprovable(f"it failed to make {path}")
            if os.path.lexists(path):
                self.outputs.append(path)

    def _refuse_the_clock(self, records: list[list[str]], settings: bytes, files: list[str]) -> None:
        """Reading the clock takes no system call. But to make a date of it, glibc looks for the time zone's file."""
        zone = self._env.get("TZ", "").lstrip(":")
        zone_files = ("/etc/localtime", os.path.join(self._env.get("TZDIR", "/"), zone))
        programs, with_glibc = {}, set()
        for use, process, found, path in records:
            if use == _RUNS:
                programs[process] = os.path.basename(path)
            elif use == _READS and (path in zone_files or "/zoneinfo/" in path):
                if programs.get(process) not in _ALWAYS_ASK_THE_TIME:
                    raise Unprovable("it asked for the date or the time")
                self._found.pop(READ + path, None)
            elif found != MISSING and path.endswith("/libc.so.6"):
                with_glibc.add(process)
        if programs.keys() - with_glibc and _mentioned(_TIME_MACRO, settings, files):
            raise Unprovable("it may have asked for the date or the time")

    def inputs(self) -> list[str]:
        on_path = {os.path.join(os.getcwd(), each).rstrip("/") for each in self._env.get("PATH", os.defpath).split(":")}
        names = [PROCESSOR + "/proc/cpuinfo"] if self._is_native else []
        exists = lru_cache(None)(os.path.lexists)
        for name, found in list(self._found.items()):
            kind, path = name[0], name[1:]
            folder, _, base = path.rpartition("/")
            if folder.rstrip("/") in on_path:
                names.append(ON_PATH + base)
            if path == "/proc/cpuinfo":
                names.append(PROCESSOR + path)
            elif found == MISSING:  # One missing folder stands for all that was looked for in it.
                while folder and not exists(folder):
                    path, folder = folder, folder.rpartition("/")[0]
                names.append(LOOKED_AT + path)
                self._found.setdefault(LOOKED_AT + path, MISSING)
            elif kind == READ or READ + path not in self._found:
                names.append(PROGRAM + path if path in self._programs else name)
        names += [TWINS + "\n".join(paths) for paths in self._twins]
        return list(dict.fromkeys(names))

    def require_unchanged(self) -> None:
        """Another process may have written a header while the compile ran. Call this after taking the inputs' state."""
        for name, found in self._found.items():
            now = MISSING
            with suppress(OSError):
                status = os.stat(name[1:])
                now = _stamp(status) if name[0] == READ or stat.S_ISREG(status.st_mode) else "+"
                if name[0] == READ and not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
                    raise Unprovable(f"it read from the pipe or device {name[1:]}")
            if now != found and name[1:] != "/proc/cpuinfo":
                raise Unprovable(f"{name[1:]} changed while it ran")


def _refuse_comparing_times(text: bytes) -> None:
    if b"dependency" in text and _COMPARES_TIMES.search(text):  # The plain search is ten times faster.
        raise Unprovable("`#pragma GCC dependency` compares the times of files")


def _mentioned(pattern: re.Pattern[bytes], settings: bytes, files: Iterable[str]) -> bool:
    """In the command, its variables or a file."""
    return bool(pattern.search(settings)) or any(pattern.search(_text(path)) for path in files)


def _text(path: str) -> bytes:
    """Nothing for a binary program."""
    with open(path, "rb", buffering=0) as file:
        return b"" if os.pread(file.fileno(), len(ELF), 0) == ELF else file.readall()
