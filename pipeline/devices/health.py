"""Which GPUs one step has found to be good, and which it has set aside."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from threading import Lock

from pipeline.common.errors import MachineError
from pipeline.devices.base import Gpu

NOT_PROBED = "not probed: "
"""Begins a line of a probe that passes because it could not look."""


class Health:
    def __init__(self, probe: Callable[[Gpu], str], log: Callable[[str], None]) -> None:
        """`probe` returns what it printed, and raises MachineError for a bad GPU."""
        self._probe, self._log, self._lock = probe, log, Lock()
        self.probed: dict[Gpu, str] = {}
        """What the last probe of each good GPU printed."""
        self.set_aside: dict[Gpu, str] = {}
        """With the reason."""
        self._was_seen: dict[Gpu, bool] = {}

    @property
    def not_probed(self) -> list[str]:
        """The ids of the GPUs that were used although no probe could look at them."""
        return sorted(gpu.id for gpu, was_seen in self._was_seen.items() if not was_seen)

    def are_good(self, gpus: Iterable[Gpu], *, again: bool = False) -> bool:
        """Probes those that are new, or with `again` all, and sets the bad ones aside."""
        with self._lock, ThreadPoolExecutor() as threads:
            wanted = [gpu for gpu in gpus if again or gpu not in self.probed]
            list(threads.map(self._examine, [gpu for gpu in wanted if gpu not in self.set_aside]))
            return self.set_aside.keys().isdisjoint(wanted)

    def _examine(self, gpu: Gpu) -> None:
        try:
            printed = self._probe(gpu)
        except MachineError as error:
            self.probed.pop(gpu, None)
            self.set_aside[gpu] = str(error)
            self._log(f"warning: {gpu.device} GPU {gpu.id} is set aside: {error}\n")
            return
        self._was_seen[gpu] = self._was_seen.get(gpu, False) or NOT_PROBED not in printed
        if NOT_PROBED in printed and printed != self.probed.get(gpu):
            self._log(f"note: {gpu.device} GPU {gpu.id} was {printed[printed.index(NOT_PROBED) :].strip()}\n")
        self.probed[gpu] = printed
