"""git without GitPython, whose import a cached run cannot afford. All other work goes through `host_git.py`.

git has the user's credentials here, so it must never run in a repository that a container could write to.
"""

import os
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from pipeline.agent.git import GitError, run_git
from pipeline.common.errors import MachineError
from pipeline.common.masking import mask_urls
from pipeline.common.progress import Progress, stall_seconds


class GitFailed(MachineError):
    """git exited with an error. A caller that knows the cause raises a more specific one."""

    @classmethod
    def from_output(cls, text: str) -> "GitFailed":
        lines = [line for line in text.splitlines() if line.strip() and "% (" not in line]  # No progress meters.
        return cls(mask_urls("\n".join(lines[-8:])) or "git failed")


def git(
    folder: Path,
    *arguments: str,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    progress: Progress | None = None,
) -> str:
    """git's standard output, without its last newline. With `progress`, a stalled or cancelled transfer is killed."""
    wait = partial(wait_for_transfer, progress=progress) if progress else None
    try:
        return os.fsdecode(run_git(folder, arguments, env or {}, stdin, wait, process_group=0)).removesuffix("\n")
    except FileNotFoundError:
        raise MachineError("git is not installed, or not on PATH") from None
    except GitError as error:
        raise GitFailed.from_output(str(error)) from None


def wait_for_transfer(process: "subprocess.Popen[bytes]", progress: Progress) -> tuple[bytes, bytes]:
    received, since = 0, time.monotonic()
    try:
        while True:
            try:
                return process.communicate(timeout=0.1)
            except subprocess.TimeoutExpired as waiting:
                progress.check()
                if (printed := len(waiting.stdout or b"") + len(waiting.stderr or b"")) != received:
                    received, since = printed, time.monotonic()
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


def split_nul(output: str) -> list[str]:
    """The entries of `-z` output."""
    return [entry for entry in output.split("\0") if entry]
