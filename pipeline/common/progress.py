"""Logging, cancellation and retries for long operations such as fetches and image builds."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Event
from typing import TypeVar

from pipeline.common.errors import Cancelled, PipelineError, TransientError

T = TypeVar("T")

ATTEMPTS = 4
"""The fewest, however long each takes."""
_LONGEST_RETRY_AFTER = 600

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

    def retrying(self, work: Callable[[], T], after: type[PipelineError] = TransientError, seconds: float = 60) -> T:
        """Call `work`, and retry it after that kind of error, with growing pauses, until `seconds` have passed."""
        try:
            return work()  # Before tenacity is imported, which a cached run would notice.
        except after as error:
            first_failure = [error]
        import tenacity

        seconds = float(os.environ.get("PIPELINE_RETRY_SECONDS", seconds))
        growing = tenacity.wait_exponential(0.4, max=seconds / 3) + tenacity.wait_random(0, seconds / 200)

        def attempt() -> T:
            if first_failure:
                raise first_failure.pop()
            return work()

        def pause(state: tenacity.RetryCallState) -> float:
            error = state.outcome and state.outcome.exception()
            return max(growing(state), min(getattr(error, "retry_after", 0), _LONGEST_RETRY_AFTER))

        def announce(state: tenacity.RetryCallState) -> None:
            cause = str(state.outcome and state.outcome.exception()).partition("\n")[0]
            self.log(f"attempt {state.attempt_number} failed, trying again in {state.upcoming_sleep:.1f} s: {cause}")

        def sleep(pause: float) -> None:
            self.cancelled.wait(pause)
            self.check()

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(after),
            stop=tenacity.stop_after_attempt(ATTEMPTS) & tenacity.stop_after_delay(seconds),
            wait=pause,
            before_sleep=announce,
            sleep=sleep,
            reraise=True,
        )(attempt)
