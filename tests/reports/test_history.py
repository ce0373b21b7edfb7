"""What the history says about failures and times. It never changes a verdict."""

import json
import random
import sqlite3
from contextlib import closing

import pytest

from pipeline.history.database import open_database
from pipeline.history.judging import Judge, slowdown
from pipeline.history.step_runs import Series, StepRun, Verdict
from tests.support.inprocess import call
from tests.support.projects import Project, commit, git

SERIES = Series("test-cpu", "")
HOST = ("--runtime", "host")
CHECK = '[steps.check]\ninputs = ["state"]\nrun = "grep -q good state"\n'


def stored(number, commit, verdicts, **fields):
    usual = {"series": SERIES, "as_committed": True, "upstreams": {}, "key": commit, "status": "passed"}
    verdicts = {test: (verdict, 100) for test, verdict in verdicts.items()}
    return StepRun(
        id=f"{number:06}", started=f"{number:06}", commit=commit, verdicts=verdicts, exported=False, **usual | fields
    )


@pytest.fixture
def database(tmp_path):
    with open_database(tmp_path / "history.sqlite") as opened:
        yield opened


def test_the_first_failing_commit_is_found_in_whatever_order_the_runs_arrive(database):
    for seed in range(200):
        rng, series = random.Random(seed), Series(f"step-{seed}", "")
        fails = [rng.random() < 0.6 for _ in range(rng.randint(1, 8))]
        main = [f"c{index}" for index in range(len(fails))]
        runs = [(name, Verdict(fails[index]), {}) for index, name in enumerate(main)]
        runs += [("branch", Verdict(rng.random() < 0.5), {})]
        runs += [(rng.choice(main), Verdict(rng.random() < 0.5), {"as_committed": False, "key": "edited"})]
        runs += [(rng.choice(main), Verdict(rng.random() < 0.5), {"series": Series(series.step, "debug=True")})]
        rng.shuffle(runs)
        database.add(
            [stored(seed * 100 + n, c, {"t": v}, **{"series": series} | more) for n, (c, v, more) in enumerate(runs)],
            1 << 30,
        )
        history = Judge(database, series, main[::-1]).history("t")
        first = max((index + 1 for index, failed in enumerate(fails) if not failed), default=0)
        assert (history.main, history.commit) == (("fails", main[first]) if fails[-1] else ("passes", main[-1])), seed
        assert not history.flaky_runs


def test_a_failure_that_came_with_an_upstream_names_its_commit(database):
    runs = [stored(1, "a", {"t": Verdict.PASSED}, upstreams={"up": "1", "other": "9"}, key="1")]
    runs += [stored(2, "a", {"t": Verdict.FAILED}, upstreams={"up": "2", "other": "9"}, key="2")]
    database.add(runs, 1 << 30)
    said = Judge(database, SERIES, ["a"]).history("t").of_failure()
    assert said == "already fails on the main branch since a, with up at 2"


def test_a_test_is_flaky_if_the_same_inputs_passed_and_failed(database):
    verdicts = [{"retried": Verdict.FLAKY, "t": Verdict.FAILED}, {"retried": Verdict.PASSED, "t": Verdict.PASSED}]
    database.add([stored(number, "a", each) for number, each in enumerate(verdicts)], 1 << 30)
    judge = Judge(database, SERIES, ["a"])
    assert {judge.history(test).of_failure() for test in ("retried", "t")} == {"known to be flaky in 1 of 2 runs"}


def test_a_failing_test_that_main_removed_no_longer_fails_there(database):
    runs = [stored(1, "a", {"": Verdict.FAILED, "t": Verdict.FAILED}), stored(2, "b", {"": Verdict.PASSED})]
    database.add(runs, 1 << 30)
    assert Judge(database, SERIES, ["b", "a"]).history("t").of_failure() == "new: it does not run on the main branch"


def test_only_a_lasting_slowdown_is_marked():
    for seed in range(300):
        rng = random.Random(seed)
        times = [rng.uniform(0.9, 1.1) for _ in range(rng.randint(8, 50))]
        start = rng.randint(3, len(times) - 3)

        def found(factors, times=times):
            return slowdown([(str(index), each * factors(index)) for index, each in enumerate(times)])

        assert found(lambda index: 2 if index >= start else 1).commit == str(start)  # noqa: B023
        assert not found(lambda index: 1)
        assert not found(lambda index: 5 if start <= index < start + 2 else 1)  # noqa: B023
        assert not found(lambda index: 2 if index < start else 1)  # noqa: B023


def test_the_oldest_runs_go_when_the_file_is_full(database, tmp_path):
    for number in range(60):
        tests = {f"test_{number // 5}_{index}": Verdict.PASSED for index in range(300)}
        database.add([stored(number, "a", tests)], 150_000)
        assert (tmp_path / "history.sqlite").stat().st_size <= 150_000
    assert (database.has("000000"), database.has("000059")) == (False, True)
    assert len(database.sightings(SERIES, "test_11_0")) == 5


def test_a_run_says_whether_its_failure_is_new(offline):
    good = commit(offline.configure(CHECK).root, {"state": "good"})
    call(offline, "run", "check-cpu", *HOST)
    git(offline.root, "switch", "-c", "topic")
    commit(offline.root, {"state": "mine"})
    assert f"new: it passed on the main branch at {good[:12]}" in call(offline, "run", "check-cpu", *HOST, expect=1)
    git(offline.root, "switch", "main")
    broken = commit(offline.root, {"state": "bad"})
    assert "new: it passed" in call(offline, "run", "check-cpu", *HOST, expect=1)
    offline.write({"state": "worse"})
    since = f"fails on the main branch since {broken[:12]}"
    assert f"already {since}" in call(offline, "run", "check-cpu", *HOST, expect=1)
    assert since in call(offline, "history")

    reverted = commit(offline.root, {"state": "good"})
    assert "cached" in call(offline, "run", "check-cpu", *HOST)
    [entry] = json.loads(call(offline, "history", "check-cpu", "--json"))["entries"]
    assert (entry["main"], entry["commit"], entry["last"], entry["runs"]) == ("passes", reverted, "passed", 4)
    assert "no test with that in its id" in call(offline, "history", "test_other", expect=2)


def test_a_failure_from_a_passed_variable_is_not_the_main_branchs(offline):
    step = "[steps.check]\npass-env = ['STRICT']\nrun = 'grep -q good state; test -z \"${STRICT:-}\"'\n"
    good = commit(offline.configure(step).root, {"state": "good"})
    call(offline, "run", "check-cpu", *HOST)
    call(offline, "run", "check-cpu", *HOST, env={"STRICT": "1"}, expect=1)
    offline.write({"state": "mine"})
    assert f"new: it passed on the main branch at {good[:12]}" in call(offline, "run", "check-cpu", *HOST, expect=1)


def test_a_failure_of_a_filtered_run_is_not_the_main_branchs(offline):
    step = "[steps.test]\nkind = 'scripts'\nworkers = 1\nscripts.make.run = 'touch $PIPELINE_OUT/made'\n"
    good = commit(offline.configure(step + "scripts.use.run = 'rm $PIPELINE_OUT/made'").root)
    call(offline, "run", "test-cpu", *HOST)
    call(offline, "run", "test-cpu", *HOST, "-k", "use", expect=1)
    [entry] = json.loads(call(offline, "history", "use", "--json"))["entries"]
    assert (entry["main"], entry["commit"], entry["last"]) == ("passes", good, "failed")


def test_another_machine_learns_from_the_remote_cache_or_from_run_folders(offline, tmp_path):
    remote = {"PIPELINE_REMOTE_CACHE": (tmp_path / "remote").as_uri()}
    broken = commit(offline.configure(CHECK).root, {"state": "bad"})
    call(offline, "run", "check-cpu", *HOST, "--push-cache", "--export", tmp_path / "export", env=remote, expect=1)
    since = f"fails on the main branch since {broken[:12]}"
    laptop, gate = (Project(tmp_path / name, tmp_path / f"{name}-cache", offline.env) for name in ("laptop", "gate"))
    for clone in (laptop, gate):
        git(clone.root, "clone", offline.root, ".")
    laptop.write({"state": "worse"})
    assert f"already {since}" in call(laptop, "run", "check-cpu", *HOST, env=remote, expect=1)

    kept, summary = ("--history", tmp_path / "kept/history.sqlite"), tmp_path / "summary"
    for _ in range(2):
        assert "already" not in call(gate, "report", tmp_path / "export", *kept, expect=1)
    call(
        gate,
        "report",
        laptop.root / ".pipeline/runs/latest",
        *kept,
        env={"GITHUB_STEP_SUMMARY": str(summary)},
        expect=1,
    )
    assert f"already {since}" in summary.read_text()


@pytest.mark.parametrize("statement", ["CREATE TABLE mine (a)", None])
def test_a_file_that_is_no_history_changes_no_verdict_and_is_left_alone(offline, statement):
    file = offline.configure(CHECK, {"state": "good", ".pipeline/history.sqlite": ""}).root / ".pipeline/history.sqlite"
    if statement:
        with closing(sqlite3.connect(file)) as connection:
            connection.execute(statement)
    else:
        file.write_bytes(b"damaged" * 1000)
    before = file.read_bytes()
    assert f"{file}" in call(offline, "run", "check-cpu", *HOST)
    call(offline, "history", expect=2)
    assert file.read_bytes() == before
