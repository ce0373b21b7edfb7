"""Locks GPUs, so that two runs on one machine never use the same one.

A lease is a `flock` on a folder for each GPU. The kernel releases it when its process ends. It is a folder because
any user can lock a folder that another user created.
"""

import fcntl
import itertools
import os
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Event
from urllib.parse import quote

from pipeline import devices
from pipeline.common.errors import Cancelled, MachineError
from pipeline.devices.base import Gpu


@contextmanager
def lease(
    device: str,
    at_least: int,
    at_most: int | None,
    cancelled: Event,
    log: Callable[[str], None] = lambda text: None,
    set_aside: Mapping[Gpu, str] | None = None,
) -> Iterator[Sequence[Gpu]]:
    """Hold free GPUs, waiting until there are enough. `at_most=None` takes all that are free."""
    present = devices.get(device).find() if at_most != 0 else []
    if len(present) < at_least:
        shown = devices.get(device).count(len(present))
        raise MachineError(f"{at_least} {device} GPU(s) needed, but this machine shows {shown}")
    if set_aside and len(present := [gpu for gpu in present if gpu not in set_aside]) < at_least:
        reasons = "".join(f"\nGPU {gpu.id}: {reason}" for gpu, reason in set_aside.items())
        raise MachineError(f"{at_least} {device} GPU(s) needed, but only {len(present)} passed the probe{reasons}")
    for tries in itertools.count():
        # All or nothing: two runs that each kept a part would wait for each other for ever.
        with ExitStack() as locks:
            held: list[Gpu] = []
            for gpu in present:
                if len(held) != at_most and _try_lock(gpu, locks):
                    held.append(gpu)
            if len(held) >= at_least:
                yield held
                return
        if not tries:
            log(f"waiting for {at_least} {device} GPU(s): another step or run is using them\n")
        if cancelled.wait(random.uniform(0.05, 0.25)):
            raise Cancelled("cancelled while waiting for a GPU")


def _try_lock(gpu: Gpu, locks: ExitStack) -> bool:
    # Not TMPDIR or the cache: those differ between the users and runners of one machine.
    shared = Path(os.environ.get("PIPELINE_GPU_LOCKS") or "/tmp")
    folder = shared / f"nox-pipeline-{gpu.device}-{quote(gpu.id, safe='')}.lock"
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o755)
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    locks.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
