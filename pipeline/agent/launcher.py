"""Runs one compiler command for watch_build.c: from the compiler cache if it can, and notes it in the build's log."""

from __future__ import annotations

import json
import os
import resource
import signal
import time
from contextlib import suppress

from .compile_cache import SWITCHED_ON, CachedCompile, cacheable_sources, without_ccache
from .compile_description import ASKS_THE_SYSTEM, LOG, code_digest, describe, describe_failure
from .compile_inputs import append

__all__ = ["ASKS_THE_SYSTEM", "code_digest", "main"]


def run_compiler(program: str, command: list[str], env: dict[str, str], cache: CachedCompile | None) -> tuple[int, int]:
    """Every real compile or link starts here. Returns the wait status, and the peak memory in bytes."""
    program, command, actions = cache.traced() if cache else (program, command, [])
    child = os.posix_spawn(program, command, env, file_actions=actions, setsigdef=[signal.SIGPIPE, signal.SIGXFSZ])
    _, status, usage = os.wait4(child, 0)
    if cache:
        cache.finish(succeeded=status == 0)
    return status, usage.ru_maxrss << 10


def main(program: str, command: list[str]) -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    root, env, began = os.path.realpath(__file__).rsplit("/", 3)[0], dict(os.environ), time.monotonic()
    # What a compiler starts is part of the same compile.
    is_watched = env.pop("LD_AUDIT", None)
    if env.get("CCACHE_PREFIX", "").endswith("/launcher.sh"):
        del env["CCACHE_PREFIX"]
    cache = None
    if "CCACHE_NODISABLE" in env:  # The user asks for ccache itself.
        env.pop("CCACHE_DISABLE", None)
    elif env.get("CCACHE_DISABLE") == SWITCHED_ON and (sources := cacheable_sources(command)):
        cache = CachedCompile(*without_ccache(program, command, env), sources, env, f"{root}/scratch")
    is_hit = bool(cache and cache.restore())
    status, peak_memory = (
        (0, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10)
        if is_hit
        else run_compiler(program, command, env, cache)
    )
    seconds = round(time.monotonic() - began, 3)
    with suppress(OSError, ValueError):  # A command that cannot be read is left out, and its output counts as unknown.
        if is_watched and status == 0 and (entry := describe(command, root)):
            entry.update(seconds=seconds, peak_memory=peak_memory, cached=is_hit)
            append(f"{root}/{LOG}", json.dumps(entry, ensure_ascii=False).encode(errors="replace") + b"\n")
        elif is_watched and status != 0:
            append(f"{root}/{LOG}", json.dumps(describe_failure(command)).encode() + b"\n")
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
