"""Applying a whole series at once gives what applying it patch by patch does, or else changes nothing."""

import random
from collections import Counter

from pipeline.agent.patching import apply, apply_at_once
from pipeline.agent.repository import LocalRepository
from pipeline.agent.upstream import Upstream
from tests.support.diffs import diff
from tests.support.projects import commit, git

TEXT = "".join(f"line {number}\n" for number in range(20))
EDITED = TEXT.replace("line 9\n", "edited\n")


def test_seeded_series(tmp_path):
    commit(tmp_path / "up", dict.fromkeys("abcd", TEXT) | {"done": EDITED, "moved": f"first\n{TEXT}"})
    top = {"path": "", "mirror": tmp_path / "up/.git", "commit": git(tmp_path / "up", "rev-parse", "HEAD"), "tags": {}}
    plain = [diff(name, TEXT, EDITED) for name in "abcd"]
    odd = [diff(name, TEXT, EDITED) for name in ("a", "done", "moved", "absent")]
    odd += [diff("new", None, TEXT), b"no diff\n", plain[3].replace(b"\n", b"\r\n"), plain[3][:-9]]
    chance, seen = random.Random(1), Counter()
    for extra in [[], [], *([each] for each in odd)]:
        series = [*plain[:3], *extra]
        chance.shuffle(series)
        at_once, one_by_one = (
            Upstream(LocalRepository(tmp_path / n), {"repositories": [top], "edits": []}) for n in "12"
        )
        seen[is_done := apply_at_once(at_once, series, 1)] += 1
        if is_done:
            assert {apply(one_by_one, data, 1) for data in series} == {("applied", "")}
        assert at_once.repository.git("write-tree") == one_by_one.repository.git("write-tree")
    assert seen == {True: 2, False: len(odd)}
