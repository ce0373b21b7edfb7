"""What long work needs from its caller: a place to report, a way to be stopped, and retries."""

import os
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
"""How git, curl, apt, pip and the engine word a network that failed."""

DISK_FULL = re.compile(r"no space left on device|disk quota exceeded", re.IGNORECASE)


def stall_seconds() -> float:
    """How long a transfer may stay silent."""
    return float(os.environ.get("PIPELINE_STALL_SECONDS", "60"))


@dataclass(frozen=True)
class Progress:
    log: Callable[[str], None] = lambda text: None
    cancelled: Event = field(default_factory=Event)

    def check(self) -> None:
        if self.cancelled.is_set():
            raise Cancelled("cancelled")

    def retrying(self, work: Callable[[], T]) -> T:
        """Do the work, and again after a `TransientError`."""
        try:
            return work()
        except TransientError as first:
            import tenacity  # Only a failure pays for the import.

            failures = [first]

        def attempt() -> T:
            if failures:
                raise failures.pop()
            self.check()
            return work()

        def announce(state: tenacity.RetryCallState) -> None:
            cause = str(state.outcome.exception() if state.outcome else "").splitlines()[0]
            self.log(f"attempt {state.attempt_number} of {ATTEMPTS} failed, trying again: {cause}")

        def pause(seconds: float) -> None:
            self.cancelled.wait(seconds)

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            wait=tenacity.wait_exponential(0.4) + tenacity.wait_random(0, 0.3),
            sleep=pause,
            before_sleep=announce,
            reraise=True,
        )(attempt)
