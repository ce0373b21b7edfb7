"""Runs a command as a group of processes, none of which outlives it or us."""

import os
import select
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pipeline.common.causes import find_cause
from pipeline.common.disk import DiskFull, DiskWatch
from pipeline.common.errors import PipelineError, TransientError
from pipeline.common.progress import NETWORK_FAULT, Progress
from pipeline.runtimes.base import Exit

# Kills the command's process group when our end of the pipe closes, even if this process dies by `kill -9`.
_GUARD = '(read -r _ <&"$0"; kill -KILL 0) >/dev/null 2>&1 & exec "$@"'


def call(
    argv: list[str], folder: Path, env: dict[str, str], progress: Progress, problem: str, failure: type[PipelineError]
) -> None:
    """Log its output. If it fails, raise `failure`, unless the disk or the network is to blame."""
    chunks: list[bytes] = []
    done = supervise(argv, folder, env, chunks.append, progress.cancelled.is_set, [folder])
    progress.log(text := b"".join(chunks).decode(errors="replace"))
    progress.check()
    if not done.ok and done.full_disk:
        raise DiskFull(done.full_disk, problem)
    if not done.ok:
        raise (TransientError if NETWORK_FAULT.search(text) else failure)(f"{problem}: {find_cause(text)}")


def supervise(
    argv: list[str],
    folder: Path,
    env: dict[str, str],
    output: Callable[[bytes], None],
    must_stop: Callable[[], bool],
    writable: list[Path],
) -> Exit:
    disks = DiskWatch([*writable, Path(env.get("TMPDIR") or "/tmp")])
    theirs, ours = os.pipe()
    process = subprocess.Popen(
        ["bash", "-c", _GUARD, str(theirs), *argv],
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=[theirs],
        start_new_session=True,
    )
    os.close(theirs)
    assert process.stdout is not None
    stopped = False
    try:
        while not (stopped := must_stop()):
            ended = process.poll() is not None
            disks.look()
            ready = select.select([process.stdout], [], [], 0 if ended else 0.05)[0]
            if ready and (chunk := os.read(process.stdout.fileno(), 1 << 16)):
                output(chunk)
            elif ended:
                break
            elif ready:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.05)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        os.close(ours)
        process.stdout.close()
    code = process.wait()
    return Exit(128 - code if code < 0 else code, stopped=stopped, full_disk=disks.look())
