"""Tests that vanished or became skipped lead every summary, and those that were only not selected do not."""

import shutil

import pytest

from tests.execution.conftest import Runs
from tests.support.inprocess import call
from tests.support.projects import commit, git

STEP = "[steps.test]\nkind = 'ctest'\nprepare = 'true'\nworkers = 1\n"
ALL = "".join(f"add_test({name} true)\n" for name in ("cpu_a", "cpu_b", "gpu_a", "gpu_b"))
FEWER = "add_test(cpu_a true)\nadd_test(cpu_b true)\nset_tests_properties(cpu_b PROPERTIES DISABLED 1)\n"


@pytest.fixture
def lost(offline, monkeypatch):
    runs = Runs(monkeypatch)

    def run(listing, **flags):
        offline.write({"pipeline.toml": STEP, "CTestTestfile.cmake": listing})
        assert runs(offline, "test-cpu", **flags)["test"].succeeded
        run.folder = (offline.root / ".pipeline/runs/latest").resolve()
        return list(runs.record.lost_tests())

    return run


def test_a_run_is_compared_with_the_last_whole_one_that_passed(lost):
    assert lost(ALL) == lost(ALL, passed_on=["-R", "cpu_a"]) == lost(ALL, shard=(1, 2)) == []
    assert lost(FEWER) == [
        "test-cpu: 2 tests vanished since the last passing run: gpu_a, gpu_b",
        "test-cpu: 1 test became skipped since the last passing run: cpu_b",
    ]
    page = (lost.folder / "report.html").read_text()
    assert page.index("2 tests vanished") < page.index("<h2>Timeline")


def test_a_cached_result_repeats_its_warning(lost, offline):
    lost(ALL)
    assert lost(FEWER) == lost(FEWER) == (warnings := lost(FEWER)) != []
    git(offline.root, "init", "--initial-branch=topic")
    commit(offline.root)
    assert lost(FEWER) == lost(FEWER) == warnings
    assert lost(f"{FEWER}# Edited.") == lost(f"{FEWER}# Edited.") == []


def test_merged_shards_are_compared_with_merged_shards(lost, offline, tmp_path):
    def merged(listing, shards, expect=0):
        folders = []
        for shard in shards:
            lost(listing, shard=shard)
            folders.append(lost.folder)
        return call(offline, "report", *folders, env={"GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}, expect=expect)

    assert "warning" not in merged(ALL, [(1, 2), (2, 2)])
    assert "warning" not in merged(ALL, [(1, 2)], expect=1)
    for _ in ("run", "cached"):
        assert merged(FEWER, [(1, 2), (2, 2)]).startswith("warning: test-cpu: 2 tests vanished")
    assert "Warning: test-cpu: 2 tests vanished" in (tmp_path / "summary").read_text().rpartition("<table>")[0]


def test_with_no_history_the_committed_durations_tell(lost, offline):
    lost(ALL)
    shutil.copy(offline.out("test", "cpu") / "test-durations.json", offline.root)
    (offline.root / ".pipeline/history.sqlite").unlink()
    assert lost(ALL, passed_on=["-R", "cpu_a"]) == lost(ALL, shard=(2, 2)) == []
    assert lost(FEWER, shard=(1, 2)) == ["test-cpu: 2 tests vanished since the committed durations: gpu_a, gpu_b"]
