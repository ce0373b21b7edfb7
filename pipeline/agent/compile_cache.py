"""Stores a compile in the compiler cache, where look_up.c finds it.

An entry never changes. Its head has the state of all that the compile used or looked for in vain, and its body all that
it made and printed. Its name is the key, which look_up.c makes from the command, and then the hash of the head.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import struct
import zlib
from contextlib import suppress

from .compile_description import SOURCES, append, expanded, read
from .compile_trace import Trace, Unprovable

SWITCHED_ON = "nox-pipeline"
"""The value of CCACHE_DISABLE that leaves caching to us. Any other one turns both caches off."""
HIT, MISS, ENTRY, NOT_STORED = "direct_cache_hit", "cache_miss", "entry ", "not stored: "
"""The lines of the statistics log. The first two are as ccache writes them."""
TOOLS_VARIABLE, LIMIT_VARIABLE = "PIPELINE_COMPILER_TOOLS", "PIPELINE_COMPILER_CACHE_BYTES"

_STOPS_BEFORE_LINKING = {"-c", "-S", "--compile", "-dc", "--device-c", "-ptx", "--ptx", "-cubin", "--cubin"}
_OTHER_SOURCES = (".h", ".hh", ".hpp", ".hxx", ".i", ".ii")
_TOOLS = {"log_in_process.so": ["-shared", "-fPIC"], "trace_files": [], "look_up": ["-O1", "-l:libz.so.1"]}
"""With the flags that build them. Once the last one is there, all are."""
_MOST_BYTES = 256 << 20
_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND


def entry_path(name: str) -> str:
    return f"{name[0]}/{name[1]}/{name[2:]}"


def build_tools(env: dict[str, str]) -> str | None:
    """Returns the program of look_up.c, or None if one of the tools cannot be built."""
    tools, plain = env.get(TOOLS_VARIABLE), {"PATH": f"/usr/bin:{env.get('PATH', '')}", "CCACHE_DISABLE": "1"}
    if not tools:
        return None
    import subprocess

    try:
        with open(f"{tools}/lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Hundreds of compiles may start together.
            for name, flags in _TOOLS.items():
                if not os.path.exists(program := f"{tools}/{name}"):
                    source = os.path.join(os.path.dirname(__file__), f"{name.partition('.')[0]}.c")
                    command = ["cc", "-std=gnu99", "-o", f"{program}.new", source, *flags]
                    subprocess.run(command, env=plain, stdin=subprocess.DEVNULL, capture_output=True)
                    os.replace(f"{program}.new", program)
    except OSError:
        _count(env, NOT_STORED + "the cache's own programs need `cc` and libz.so.1")
        return None
    return program


def cacheable_sources(command: list[str]) -> list[str]:
    """Nothing for a command that links, or that another cache runs."""
    with suppress(OSError, ValueError):
        arguments = list(expanded(command[1:]))
        if _STOPS_BEFORE_LINKING & {*arguments} and os.path.basename(command[0]) != "sccache":
            return [
                each for each in arguments if each.lower().endswith(SOURCES + _OTHER_SOURCES) and os.path.isfile(each)
            ]
    return []


class NewEntry:
    def __init__(self, key: str, command: list[str], source: str, env: dict[str, str], scratch: str) -> None:
        self._key, self._command, self._source, self._env = key, command, source, env
        self._own = f"{scratch}/compile-{os.urandom(8).hex()}"
        self._trace = self._stdout = self._stderr = b""

    def traced(self, program: str, command: list[str]) -> tuple[str, list[str], list[tuple[object, ...]]]:
        """The program, the command and the file actions for `posix_spawn`. It may be run more than once."""
        tracer = f"{self._env[TOOLS_VARIABLE]}/trace_files"
        actions = [(os.POSIX_SPAWN_OPEN, stream, f"{self._own}.{stream}", _APPEND, 0o600) for stream in (1, 2)]
        return tracer, [tracer, f"{self._own}.trace", program, *command], [*actions]

    def collect_run(self) -> None:
        """Take the files of the `traced` command's last run, in place of any earlier one's."""
        self._trace, self._stdout, self._stderr = (_take(f"{self._own}.{suffix}") for suffix in ("trace", 1, 2))

    def end_of_run(self) -> bool:
        """Pass on what the `traced` command printed. False if its standard output, which may be its result, is lost."""
        self.collect_run()
        is_whole = _write(1, self._stdout)
        _write(2, self._stderr if is_whole else self._stderr + b"cannot write the compiler's output\n")
        return is_whole

    def store(self, log: str, line: bytes) -> None:
        """A hit will add the line to the build's log."""
        try:
            outcome = ENTRY + self._store(log, line)
        except (Unprovable, OSError) as reason:
            outcome = f"{NOT_STORED}{reason}"
        _count(self._env, f"# {self._source}\n{MISS}\n{outcome}")

    def _store(self, log: str, line: bytes) -> str:
        if "CCACHE_READONLY" in self._env:
            raise Unprovable("CCACHE_READONLY is set")
        trace = Trace(self._trace, self._command, self._env)
        head = f"{self._key}\0".encode() + self._states(trace.inputs())
        trace.require_unchanged()
        if sum(map(os.path.getsize, trace.outputs)) > _MOST_BYTES:
            raise Unprovable("its outputs are too large")
        name = self._key + hashlib.sha256(head).hexdigest()[:32]
        counted = os.fsencode(f"# {self._source}\n{HIT}\n{ENTRY}{name}\n")
        body = [*map(_output, trace.outputs), _part("b", line, log), _part("s", counted)]
        body += [_part("1", self._stdout), _part("2", self._stderr)]

        folder = self._env["CCACHE_DIR"]
        os.makedirs(os.path.dirname(path := f"{folder}/{entry_path(name)}"), exist_ok=True)
        with open(new := f"{folder}/{name[0]}/new-{os.urandom(8).hex()}", "wb") as file:
            for block in (head, b"".join(body)):
                compressed = zlib.compress(block, 1)
                file.write(struct.pack("<II", len(block), len(compressed)) + compressed)
        os.replace(new, path)
        trim(f"{folder}/{name[0]}", int(self._env[LIMIT_VARIABLE]) // 16)
        return name

    def _states(self, inputs: list[str]) -> bytes:
        """From look_up.c. Importing subprocess would add a sixth to the launcher's start."""
        look_up, asked, answered = f"{self._env[TOOLS_VARIABLE]}/look_up", f"{self._own}.0", f"{self._own}.1"
        append(asked, os.fsencode("".join(f"{name}\0" for name in inputs)))
        actions = [(os.POSIX_SPAWN_OPEN, 0, asked, os.O_RDONLY, 0), (os.POSIX_SPAWN_OPEN, 1, answered, _APPEND, 0o600)]
        _, status = os.waitpid(os.posix_spawn(look_up, [look_up, "--states"], self._env, file_actions=actions), 0)
        os.remove(asked)
        if not (states := _take(answered)) or status:
            raise Unprovable("its inputs could not be read")
        return states


def _write(stream: int, data: bytes) -> bool:
    with suppress(OSError):
        while data:
            data = data[os.write(stream, data) :]
    return not data


def _part(kind: str, content: bytes, path: str = "", mode: int = 0) -> bytes:
    """As `write_outputs` in look_up.c reads it."""
    return os.fsencode(f"{kind} {mode} {len(content)} {path}\0") + content


def _output(path: str) -> bytes:
    if os.path.isdir(path):
        return _part("d", b"", path, 0o777)
    if os.path.islink(path) or not os.path.isfile(path):
        raise Unprovable(f"it wrote to the link or pipe {path}")
    if (content := read(path)).startswith(b"CPCH") or b"\0__clangast\0" in content:
        raise Unprovable("clang's precompiled headers and modules hold the times of their sources")
    return _part("f", content, path, 0o777 if os.access(path, os.X_OK) else 0o666)


def _count(env: dict[str, str], lines: str) -> None:
    with suppress(OSError):
        append(env.get("CCACHE_STATSLOG", os.devnull), os.fsencode(f"{lines}\n"))


def trim(folder: str, limit: int) -> None:
    """Remove the entries that were used longest ago."""
    with suppress(OSError):  # Another compile is at it.
        paths = [os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names]
        files = sorted((status.st_mtime, status.st_size, path) for path in paths for status in [os.lstat(path)])
        size = sum(each for _, each, _ in files)
        for _, each, path in files:
            if size > limit:
                os.remove(path)
                size -= each


def _take(path: str) -> bytes:
    with suppress(FileNotFoundError):
        data = read(path)
        os.remove(path)
        return data
    return b""
