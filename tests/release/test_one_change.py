"""Whatever changes in one job of a release, the gate and `publish` refuse it.

RELEASE_CHANGES sets the number of changes. By default, each kind of change is made once.
"""

import os
import random
from itertools import cycle, islice

import pytest

from tests.release.split_release import CHANGES, SplitRelease


@pytest.mark.slow
@pytest.mark.usefixtures("run")
def test_one_change_in_one_job_stops_the_gate_and_the_release(offline, tmp_path, monkeypatch):
    release, accepted = SplitRelease(offline, tmp_path, monkeypatch), []
    for seed, what in enumerate(islice(cycle(CHANGES), int(os.environ.get("RELEASE_CHANGES", len(CHANGES))))):
        change = release.change(what, random.Random(seed))
        if (codes := release.exit_codes()) != (1, 2):
            accepted.append(f"seed {seed}: exit codes {codes} after {change}")
        release.restore()
    assert accepted == []
    assert not offline.out("publish", "").exists()
    for name in release.seen:
        release.rewrite(name)
    assert release.exit_codes() == (0, 0)
    assert list(offline.out("publish", "").glob("dist/*.whl"))
