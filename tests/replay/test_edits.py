"""Which files `pipeline repro --edits` takes from the checkout."""

import pytest

from tests.support.inprocess import call
from tests.support.projects import commit


@pytest.mark.slow
def test_undoing_an_uncommitted_change_is_an_edit(offline):
    commit(offline.configure('[steps.lint]\nrun = "grep good a && test ! -e stray"', {"a": "good\n"}).root)
    call(offline.write({"a": "bad\n", "stray": ""}), "run", "lint-cpu", "--runtime", "host", expect=1)
    (offline.write({"a": "good\n"}).root / "stray").unlink()
    output = call(offline, "repro", "--edits", "--runtime", "host", "--allow-network", "--allow-credentials")
    assert "with your edits to a, stray" in output
    assert "The failure did not happen" in output
