"""git on the host: its failures become our errors, with credentials masked, and a stalled transfer is stopped.

git has the user's credentials here, so it must never run in a repository that a container could write to.
"""

import os
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.agent.git import GitError, run_git
from pipeline.common.errors import MachineError
from pipeline.common.masking import mask_urls
from pipeline.common.progress import Progress, stall_seconds


class GitFailed(MachineError):
    """git exited with an error. A caller that knows the cause raises a more specific one."""


def git(
    folder: Path,
    *arguments: str,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    progress: Progress | None = None,
    **options: Any,
) -> str:
    """git's standard output, without its last newline. With `progress`, a stalled or cancelled transfer is killed."""
    if progress:
        options |= {"wait": partial(_wait_for_transfer, progress=progress)}
    try:
        output = run_git(folder, arguments, env or {}, stdin, process_group=0, **options)
    except FileNotFoundError:
        raise MachineError("git is not installed, or not on PATH") from None
    except GitError as error:
        lines = [line for line in str(error).splitlines() if line.strip() and "% (" not in line]  # No progress meters.
        raise GitFailed(mask_urls("\n".join(lines[-8:])) or f"git {arguments[0]} failed") from None
    return os.fsdecode(output or b"").removesuffix("\n")


def _wait_for_transfer(process: "subprocess.Popen[bytes]", progress: Progress) -> tuple[bytes, bytes]:
    received, since = 0, time.monotonic()
    try:
        while True:
            try:
                return process.communicate(timeout=0.1)
            except subprocess.TimeoutExpired as waiting:
                progress.check()
                if len(waiting.stderr or b"") != received:
                    received, since = len(waiting.stderr or b""), time.monotonic()
                elif time.monotonic() - since > stall_seconds():
                    raise GitFailed(f"read timed out: the server sent nothing for {stall_seconds():g} s") from None
    finally:
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def try_git(folder: Path, *arguments: str, stdin: bytes = b"") -> str | None:
    """git's standard output, or None if it exits with an error."""
    try:
        return git(folder, *arguments, stdin=stdin)
    except GitFailed:
        return None


def commit_of(folder: Path, revision: str) -> str | None:
    return try_git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")


def read_objects(folder: Path, names: Iterable[str]) -> Iterator[bytes]:
    """The content of each named object that the repository has. One git process reads them all."""
    import tempfile

    with tempfile.TemporaryFile() as output:  # Together they may not fit in memory.
        with suppress(GitFailed):
            git(folder, "cat-file", "--batch=%(objectsize)", stdin="\n".join(names).encode(), stdout=output)
        output.seek(0)
        for header in output:
            if header.strip().isdigit():  # Any other line says "NAME missing".
                yield output.read(int(header) + 1)[:-1]


def split_nul(output: str) -> list[str]:
    """The entries of `-z` output."""
    return [entry for entry in output.split("\0") if entry]
