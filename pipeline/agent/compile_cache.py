"""The compiler cache. An entry holds all that one compile found, or looked for in vain, and all that it made.

An entry never changes. Its name starts with the hash of the command, the folder and the sources, and ends with that of
the other inputs. A look-up checks the inputs of the entries that start alike, and starts no program.
"""

from __future__ import annotations

import marshal
import os
import sys
import zlib
from contextlib import suppress

from .compile_description import SOURCES, expanded
from .compile_inputs import READ, Inputs, append, digest, read, which

SWITCHED_ON = "nox-pipeline"
"""The value of CCACHE_DISABLE that leaves caching to us. Any other one turns both caches off."""
HIT, MISS = "direct_cache_hit", "cache_miss"
"""The words of ccache's statistics log. After them come the entry's name or the reason why nothing was stored."""
ENTRY, NOT_STORED = "entry ", "not stored: "
FETCHED_VARIABLE, LIMIT_VARIABLE = "PIPELINE_FETCHED_COMPILES", "PIPELINE_COMPILER_CACHE_BYTES"

_FORMAT = 1
"""Raise it when an older entry could give a wrong hit."""
_STOPS_BEFORE_LINKING = {"-c", "-S", "--compile", "-dc", "--device-c", "-ptx", "--ptx", "-cubin", "--cubin"}
_HEADERS = (".h", ".hh", ".hpp", ".hxx")
_MOST_CANDIDATES = 32
_MOST_BYTES = 256 << 20
_DAMAGED = (OSError, ValueError, EOFError, TypeError, zlib.error)


def entry_path(name: str) -> str:
    return f"{name[0]}/{name[1]}/{name[2:]}"


def without_ccache(program: str, command: list[str], env: dict[str, str]) -> tuple[str, list[str]]:
    """The compiler that ccache would start. Takes ccache's folder of links out of `env`, for what nvcc starts."""
    env["PATH"] = ":".join(each for each in env.get("PATH", os.defpath).split(":") if not each.endswith("/ccache"))
    if os.path.basename(os.path.realpath(program)) == "ccache":
        name, *arguments = command[1:] if os.path.basename(command[0]) == "ccache" else command
        if compiler := which(os.path.basename(name), env) if "/" not in name or "/ccache/" in name else name:
            return compiler, [compiler, *arguments]
    return program, command


def cacheable_sources(command: list[str]) -> list[str]:
    """Nothing for a command that links, or that another cache runs."""
    with suppress(OSError, ValueError):
        arguments = list(expanded(command[1:]))
        if _STOPS_BEFORE_LINKING & {*arguments} and os.path.basename(command[0]) != "sccache":
            return [word for word in arguments if word.lower().endswith(SOURCES + _HEADERS) and os.path.isfile(word)]
    return []


class CachedCompile:
    def __init__(self, program: str, command: list[str], sources: list[str], env: dict[str, str], scratch: str) -> None:
        self._program, self._command, self._sources, self._env, self._scratch = program, command, sources, env, scratch
        self._folder, self._own = (
            env.get("CCACHE_DIR", scratch),
            f"{scratch}/compile-{os.getpid()}-{os.urandom(4).hex()}",
        )
        self._notes = f"{scratch}/file-notes"

    def _key(self, inputs: Inputs) -> str:
        states = [inputs.state(READ + path) for path in self._sources]
        return digest(ascii([_FORMAT, self._program, self._command, os.getcwd(), states]).encode())

    def restore(self) -> bool:
        """Write the outputs of an entry whose inputs are all the same now, and print what its compile printed."""
        inputs = Inputs(self._env, self._notes)
        try:
            for name, path in self._candidates(self._key(inputs)):
                with suppress(*_DAMAGED):
                    if self._restore(name, path, inputs):
                        self._count(HIT, ENTRY + name)
                        return True
            return False
        finally:
            inputs.share_notes()

    def _candidates(self, key: str) -> list[tuple[str, str]]:
        """Names and paths, the last used first."""
        folders = [os.path.dirname(f"{self._folder}/{entry_path(key)}")]
        if FETCHED_VARIABLE in self._env:
            folders.append(f"{self._env[FETCHED_VARIABLE]}/{key[:2]}")
        found = []
        for folder in folders:
            with suppress(OSError):
                names = [name for name in os.listdir(folder) if name.startswith(key[2:])]
                found += [(os.stat(f"{folder}/{name}").st_mtime, key[:2] + name, f"{folder}/{name}") for name in names]
        return [(name, path) for _, name, path in sorted(found, reverse=True)[:_MOST_CANDIDATES]]

    def _restore(self, name: str, path: str, inputs: Inputs) -> bool:
        with open(path, "rb") as file:
            if not name.endswith(digest(head := marshal.load(file))):
                return False
            key, names, states, variables, programs = marshal.loads(zlib.decompress(head))
            if not name.startswith(key) or not all(map(str.__eq__, map(inputs.state, names), states)):
                return False
            changed = {variable for variable, _ in variables.items() ^ inputs.variables().items()}
            if any(inputs.names_variable(program, variable) for variable in changed for program in programs):
                return False
            outputs, stdout, stderr = marshal.loads(zlib.decompress(file.read()))
        for output, mode, data in outputs:
            if data is None:
                os.makedirs(output, exist_ok=True)
            else:
                _write(output, data, mode)
        with suppress(OSError):  # It may be another user's, or read-only.
            if path.startswith(f"{self._folder}/"):
                os.utime(path)
            else:
                self._add(name, read(path))
        _print(stdout, stderr)
        return True

    def traced(self) -> tuple[str, list[str], list[tuple[object, ...]]]:
        """The program, the command and the file actions for `posix_spawn`, so that `finish` can store the result."""
        from .compile_trace import tracer

        if sys.platform != "linux" or not (program := tracer(self._scratch, self._env)):
            return self._program, self._command, []
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        actions = [(os.POSIX_SPAWN_OPEN, stream, f"{self._own}.{stream}", flags, 0o600) for stream in (1, 2)]
        return program, [program, f"{self._own}.trace", self._program, *self._command], [*actions]

    def finish(self, *, succeeded: bool) -> None:
        """After each run of the `traced` command."""
        from .compile_trace import Unprovable

        log, stdout, stderr = (_take(f"{self._own}.{suffix}") for suffix in ("trace", 1, 2))
        _print(stdout, stderr)
        if succeeded:
            try:
                self._count(MISS, ENTRY + self._store(log, stdout, stderr))
            except (Unprovable, OSError) as reason:
                self._count(MISS, f"{NOT_STORED}{reason}")

    def _store(self, log: bytes, stdout: bytes, stderr: bytes) -> str:
        from .compile_trace import Trace, Unprovable

        trace, inputs = Trace(log, self._command, self._env), Inputs(self._env, self._notes)
        key, names = self._key(inputs), trace.inputs()
        states = [inputs.state(name) for name in names]
        head = zlib.compress(marshal.dumps((key, names, states, inputs.variables(), trace.programs)))
        trace.require_unchanged()
        inputs.share_notes()
        if sum(map(os.path.getsize, trace.outputs)) > _MOST_BYTES:
            raise Unprovable("its outputs are too large")
        outputs = [(path, os.stat(path).st_mode, None if os.path.isdir(path) else read(path)) for path in trace.outputs]
        if any(data and (data.startswith(b"CPCH") or b"\0__clangast\0" in data) for _, _, data in outputs):
            raise Unprovable("clang's precompiled headers and modules hold the times of their sources")
        body = zlib.compress(marshal.dumps((outputs, stdout, stderr)), 1)
        self._add(name := key + digest(head), marshal.dumps(head) + body)
        return name

    def _add(self, name: str, data: bytes) -> None:
        os.makedirs(os.path.dirname(path := f"{self._folder}/{entry_path(name)}"), exist_ok=True)
        _write(path, data, 0o666)
        _trim(f"{self._folder}/{name[0]}", int(self._env[LIMIT_VARIABLE]) // 16)

    def _count(self, *lines: str) -> None:
        text = "".join(f"{line}\n" for line in (f"# {self._sources[0]}", *lines))
        with suppress(OSError):
            append(self._env.get("CCACHE_STATSLOG", os.devnull), os.fsencode(text))


def _trim(folder: str, limit: int) -> None:
    """Remove the entries that were used longest ago."""
    with suppress(FileNotFoundError):  # Another compile is at it.
        paths = [os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names]
        files = sorted((status.st_mtime, status.st_size, path) for path in paths for status in [os.lstat(path)])
        size = sum(each for _, each, _ in files)
        for _, each, path in files:
            if size > limit:
                os.remove(path)
                size -= each


def _write(path: str, data: bytes, mode: int) -> None:
    """The file appears whole, or not at all."""
    new = os.path.join(os.path.dirname(path), f".{os.urandom(12).hex()}")
    try:
        with open(os.open(new, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode & 0o777), "wb") as file:
            file.write(data)
        os.replace(new, path)
    finally:
        with suppress(OSError):
            os.remove(new)


def _take(path: str) -> bytes:
    with suppress(FileNotFoundError):
        data = read(path)
        os.remove(path)
        return data
    return b""


def _print(stdout: bytes, stderr: bytes) -> None:
    for stream, data in ((sys.stdout, stdout), (sys.stderr, stderr)):
        if data and stream:
            stream.buffer.write(data)
            stream.flush()
