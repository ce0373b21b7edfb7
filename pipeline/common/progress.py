"""Logging, cancellation and retries for long operations such as fetches and image builds."""

import os
import random
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Event
from typing import TypeVar

from pipeline.common.errors import Cancelled, TransientError

T = TypeVar("T")

ATTEMPTS = 4

NETWORK_FAULT = re.compile(
    r"could not resolve|temporary failure (in name resolution|resolving)|name or service not known|network is unreach"
    r"|connection (refused|reset|timed out|aborted|broken)|failed to (connect|establish a new connection)"
    r"|unable to connect|couldn't connect|read ?timed? ?out|operation too slow|early eof|unexpected disconnect"
    r"|remote end hung up|empty reply|transfer closed|(returned error:|http error|status:?) (429|50[0234])"
    r"|50[234] +(bad gateway|service unavailable|gateway time)|too many 50[0234] error|i/o timeout|no route to host",
    re.IGNORECASE,
)
"""Matches the network errors of git, curl, apt, pip and the container engine."""


def stall_seconds() -> float:
    """How long a transfer may receive nothing before it counts as failed."""
    return float(os.environ.get("PIPELINE_STALL_SECONDS", "60"))


@dataclass(frozen=True)
class Progress:
    log: Callable[[str], None] = lambda text: None
    cancelled: Event = field(default_factory=Event)

    def check(self) -> None:
        if self.cancelled.is_set():
            raise Cancelled("cancelled")

    def retrying(self, work: Callable[[], T]) -> T:
        """Call `work`, and retry it after a `TransientError`, with growing pauses."""
        for attempt in range(1, ATTEMPTS):
            try:
                return work()
            except TransientError as error:
                self.log(f"attempt {attempt} of {ATTEMPTS} failed, trying again: {str(error).splitlines()[0]}")
            self.cancelled.wait(0.2 * 2**attempt + random.uniform(0, 0.3))
            self.check()
        return work()
