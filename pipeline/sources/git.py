"""git on the host, where the user's credentials are. It never runs in a tree that a container could write to."""

import os
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pipeline.common.errors import MachineError
from pipeline.common.masking import mask_urls
from pipeline.common.progress import Progress, stall_seconds

IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "nox-pipeline"), ("EMAIL", "nox-pipeline@invalid"), ("DATE", "2000-01-01T00:00:00Z"))
}
"""For commits that we make, so that the same content gives the same commit."""

# A git hook that starts us sets these for the user's repository.
_LOCATORS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")


class GitFailed(MachineError):
    """git exited with an error. Callers that know more say more."""


def git(
    folder: Path,
    *arguments: str,
    env: Mapping[str, str] | None = None,
    stdin: bytes | None = None,
    progress: Progress | None = None,
) -> str:
    """git's standard output, without its last newline. With `progress`, a transfer that goes silent is ended."""
    try:
        from git import Git
    except ImportError:
        raise MachineError("git is not installed, or not on PATH") from None
    for name in _LOCATORS:
        os.environ.pop(name, None)
    command = ["git", "-c", "gc.auto=0", "-c", "maintenance.auto=false", "-c", "core.hooksPath=/dev/null", *arguments]
    handle = Git(folder).execute(
        command,
        as_process=True,
        istream=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
        env={"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", **(env or {})},
        process_group=0,
    )
    process = handle.proc
    assert process is not None
    output, errors = _transfer(process, progress) if progress else process.communicate(stdin)
    if process.returncode:
        lines = [line for line in os.fsdecode(errors or output).splitlines() if line.strip() and "% (" not in line]
        raise GitFailed(mask_urls("\n".join(lines[-8:])) or f"git {arguments[0]} failed")
    return os.fsdecode(output).removesuffix("\n")


def _transfer(process: "subprocess.Popen[bytes]", progress: Progress) -> tuple[bytes, bytes]:
    heard, since = 0, time.monotonic()
    try:
        while True:
            try:
                return process.communicate(timeout=0.1)
            except subprocess.TimeoutExpired as waiting:
                progress.check()
                if len(waiting.stderr or b"") != heard:
                    heard, since = len(waiting.stderr or b""), time.monotonic()
                elif time.monotonic() - since > stall_seconds():
                    raise GitFailed(f"read timed out: the server sent nothing for {stall_seconds():g} s") from None
    finally:
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def ask(folder: Path, *arguments: str) -> str | None:
    """git's answer, or None where it has none."""
    try:
        return git(folder, *arguments)
    except GitFailed:
        return None


def commit_of(folder: Path, revision: str) -> str | None:
    return ask(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")


def split(output: str) -> list[str]:
    """The entries of `-z` output."""
    return [entry for entry in output.split("\0") if entry]
