"""`pipeline update` when a test step has `expectations`, and the upstream's tests change."""

import pytest

from tests.support.projects import commit, git
from tests.update.test_command import update

CONFIG = """
[sources.up]
url = "../up"
ref = "v1"
[steps.test]
kind = "scripts"
expectations = "expected.toml"
scripts.all = { run = "cp $PIPELINE_SOURCE_UP/cases.xml .", junit = "cases.xml" }
[steps.after]
needs = ["test"]
run = "test ! -e $PIPELINE_SOURCE_UP/broken"
"""


def cases(*names):
    return {"cases.xml": f"<testsuite>{''.join(f'<testcase name={name!r}/>' for name in names)}</testsuite>"}


@pytest.fixture
def up(offline, tmp_path):
    git(tmp_path / "up", "tag", "v1", commit(tmp_path / "up", cases("old")))
    commit(tmp_path / "up", cases("old", "new"))
    offline.configure(CONFIG, {"expected.toml": "tests = 2  # Mine.\n"})
    return tmp_path / "up"


def test_a_new_test_is_no_fault_and_is_accepted_together_with_the_pin(offline, up):
    *_, advice, last = update(offline, "up", "test-cpu", expect=1)
    assert (advice.endswith("add --update-expected."), last) == (True, "up is not updated.")
    assert "passes, but --update-expected" in update(offline, "up", "test-cpu", "--update-expected")[-1]
    assert (offline.root / "expected.toml").read_text() == "tests = 3  # Mine.\n"
    assert update(offline, "up", "test-cpu")[-1] == "test-cpu passes. No file had to change."


@pytest.mark.slow
def test_the_file_stays_as_it_is_if_a_later_step_fails(offline, up):
    broken = commit(up, {"broken": ""})
    assert update(offline, "up", "after-cpu", "--update-expected", expect=1)[-1] == broken
