"""Runs a compiler command that the compiler cache could not answer, and notes it in the build's log and in the cache.

The way here: watch_build.c catches the compiler as it starts, look_up.c misses, and launch.py calls `main`.
"""

from __future__ import annotations

import json
import os
import signal
from contextlib import suppress
from functools import partial

from .admission import Attempt, run_admitted
from .compile_cache import NewEntry, build_tools, cacheable_sources
from .compile_description import LOG, append, describe, describe_failure, read

_NOT_LOOKED_UP = "-"
"""In place of the key, while look_up.c is not built. An empty key means that the cache is off."""
_EXITED_WITH_1 = 1 << 8
_PYTHON_IGNORES = (signal.SIGPIPE, signal.SIGXFSZ)


def run_compiler(program: str, command: list[str], env: dict[str, str], entry: NewEntry | None, root: str) -> Attempt:
    """Every real compile or link starts here."""
    path, argv, actions = entry.traced(program, command) if entry else (program, command, [])
    start = partial(os.posix_spawn, path, argv, env, file_actions=actions, setsigdef=_PYTHON_IGNORES)
    attempt = run_admitted(command, root, start, entry.collect_run if entry else lambda: None)
    if entry and not entry.end_of_run():
        attempt.status = attempt.status or _EXITED_WITH_1
    return attempt


def main(key: str, program: str, command: list[str]) -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If the caller ignores it, the kernel drops the compiler's status.
    root = os.path.realpath(__file__).rsplit("/", 3)[0]
    # os.environ may have a locale that Python has added.
    env = dict(each.split("=", 1) for each in os.fsdecode(read("/proc/self/environ")).split("\0") if "=" in each)
    if key == _NOT_LOOKED_UP and (look_up := build_tools(env)):
        os.execve(look_up, [look_up, program, *command], env)
    is_watched = env.pop("LD_AUDIT", None)  # What a compiler starts is part of the same compile.
    if env.get("CCACHE_PREFIX", "").endswith("/launcher.sh"):
        del env["CCACHE_PREFIX"]
    sources = cacheable_sources(command) if key not in ("", _NOT_LOOKED_UP) else []
    entry = NewEntry(key, command, sources[0], env, f"{root}/scratch") if sources else None

    attempt = run_compiler(program, command, env, entry, root)
    status, cost = attempt.status, {"seconds": round(attempt.seconds, 3), "peak_memory": attempt.peak_memory}

    description = None
    with suppress(OSError, ValueError):  # A command that cannot be read is left out, and its output counts as unknown.
        description = describe(command, root, cost) if status == 0 else describe_failure(command)
        if is_watched:
            append(f"{root}/{LOG}", _line(description))
    if entry and status == 0:
        entry.store(f"{root}/{LOG}", _line(description and {**description, "cached": True}))
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def _line(description: dict[str, object] | None) -> bytes:
    return json.dumps(description, ensure_ascii=False).encode(errors="replace") + b"\n" if description else b""
