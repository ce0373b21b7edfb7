"""The modification times of a step's files in a clean build. They do not depend on what earlier runs left."""

import time
from typing import NamedTuple

from pipeline.storage.store import VERIFIED_MTIME


class FileTimes(NamedTuple):
    """In nanoseconds. Each is later than the one before it, as if the files had been put in place in this order."""

    upstream: int
    patched: int
    project: int
    results: int
    """Those of the needed steps, and what they wrote into a source."""


def file_times(*, sees_earlier_builds: bool) -> FileTimes:
    """Fixed times, so that an unchanged file need not be touched again.

    A step that can reach what it built before, on the host or in its `caches`, gets the present. All that it finds
    there then looks out of date.
    """
    if sees_earlier_builds:
        latest, gap = time.time_ns() - 20 * 10**6, 10**6  # The file system's clock lags by up to 10 ms.
    else:
        latest, gap = VERIFIED_MTIME, 3600 * 10**9  # A result that is linked to the store has this time already.
    return FileTimes(latest - 3 * gap, latest - 2 * gap, latest - gap, latest)
