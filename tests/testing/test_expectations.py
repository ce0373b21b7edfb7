"""A file of known failures and skips: every difference from it fails, and a rewrite keeps what the user wrote."""

import random
import tomllib

import pytest

from pipeline.common.errors import ConfigError
from pipeline.model.receipts import Receipt, compare
from pipeline.model.verdicts import Attempt, Expectations, Suite
from pipeline.model.verdicts import TestResult as Result
from pipeline.steps.testing import expectations, expectations_file
from pipeline.steps.testing.suite_recorder import failure_reasons
from pipeline.steps.testing.whole_suite import concatenate
from tests.execution.conftest import Runs
from tests.support.inprocess import call

FILE = "ci/cpu.toml"
KEY = 'expectations = "ci/{{ device }}.toml"\nworkers = 1\n'
TESTS = """
import os, pytest
def test_ok(): pass
def test_known(): assert 0, "no kernel"
def test_crash(): os._exit(3)
def test_skip(): pytest.skip("no device")
"""


def judged(outcomes, data, shards=1):
    count, entries = expectations_file.parse(data, FILE)
    suites = []
    for index in range(shards):
        listed = Expectations(file=FILE, tests=count, entries={test: each.outcome for test, each in entries.items()})
        suite = Suite(shard=(index + 1, shards), collected=len(outcomes), collected_digest="d", expectations=listed)
        for test, outcome in list(outcomes.items())[index::shards]:
            suite.tests.append(result := Result(id=test, attempts=[Attempt(outcome=outcome, message=test)]))
            result.expected = expectations.expected_of(suite, result)
        suites.append(suite)
    return concatenate(suites)


def test_a_suite_passes_only_with_the_results_that_the_file_was_written_from():
    names = ["a::b[x.y]", 'q"\\', "é\x1b\x7f\n", "tests", "t[1/2]", "# c", "[failed]"]
    kinds = ["passed", "passed", "failed", "crashed", "skipped", "xfailed"]
    for seed in range(60):
        rng, data = random.Random(seed), b""
        for _ in range(3):
            before = {"ok": "passed"} | {name: rng.choice(kinds) for name in names if rng.random() < 0.8}
            data = expectations.updated_file(judged(before, data, rng.randint(1, 3)), data)
            assert not failure_reasons(judged(before, data, rng.randint(1, 3))), seed
            assert expectations.updated_file(judged(before, data), data) == data
        after = {test: each for test, each in (before | {rng.choice(names): rng.choice([*kinds, ""])}).items() if each}
        assert bool(failure_reasons(judged(after, data, rng.randint(1, 3)))) == (after != before), seed


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_rewrite_keeps_reasons_comments_and_order(newline):
    text = """\
# Ours.
tests = 4  # Counted.

[failed]
# The compiler's.
z = 'see the tracker'  # Soon.
fixed = "gone"
moved = "bad pointer"  # Hard.

# About skips.
[skipped]
s = "no device"
"""
    data = b"\xef\xbb\xbf" + text.replace("\n", newline).encode()
    now = {"z": "failed", "fixed": "passed", "moved": "crashed", "s": "skipped", "new": "failed"}
    wanted = text.replace("4", "5").replace('fixed = "gone"\nmoved = "bad pointer"  # Hard.', '"new" = "new"')
    written = expectations.updated_file(judged(now, data), data).decode()
    assert written.count("\n") == written.count(newline)
    assert sorted(filter(None, written.splitlines())) == sorted(
        [*filter(None, wanted.splitlines()), "[crashed]", '"moved" = "bad pointer"  # Hard.']
    )
    assert f"# The compiler's.{newline}z = " in written
    assert f"# About skips.{newline}[skipped]" in written


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"[failed\n", "not valid TOML"),
        ("tests = 1".encode("utf-16"), "not UTF-8"),
        (b'tests = "4"', "number of tests"),
        (b"[faild]", "failed"),
        (b'failed = ["a"]', "must be a table"),
        (b'[failed]\na = " "', "needs a reason"),
        (b'[failed]\ntest_a.py = "why"', "in quotes"),
        (b'[failed]\na = "x"\n[skipped]\na = "y"', "under both"),
    ],
)
def test_a_bad_file_is_named(data, said):
    with pytest.raises(ConfigError, match=f"{FILE}.*{said}"):
        expectations_file.parse(data, FILE)


@pytest.mark.slow
def test_a_pytest_step_writes_its_file_and_is_held_to_it(both):
    project = both({"test_a.py": TESTS}, f'{KEY}inputs = ["test_a.py"]\nargs = ["-x"]')
    file = project.project.root / FILE
    assert "Write it with --update-expected" in project.step().reason
    assert project.step(update_expected=True).code == 0
    updating = project._runs.record.steps[-1].receipt
    planned = Receipt(step=updating.step, asked=updating.asked)
    assert "--update-expected" in compare({planned.step: planned}, [updating])[0].text  # As the gate and a release do.
    written = tomllib.loads(text := file.read_text())
    assert (written["tests"], written["skipped"]) == (4, {"test_a.py::test_skip": "no device"})
    assert (list(written["crashed"]), written["failed"]["test_a.py::test_known"][-9:]) == (
        ["test_a.py::test_crash"],
        "no kernel",
    )
    assert project.step().suite.summary() == "1 passed, 1 skipped, 2 known-failure"

    file.write_text(
        text.replace("[failed]", '[failed]\n"test_a.py::test_ok" = "x"\n"gone" = "y"').replace("= 4", "= 9")
    )
    reason = project.step().reason
    assert all(said in reason for said in ("test_ok (unexpected-pass)", "stale entry: gone", "expects 9 tests"))
    assert project.step("-k", "known").code == 0
    assert project.step("-k", "ok", update_expected=True).code == 0
    assert tomllib.loads(file.read_text()) == written | {"tests": 9, "failed": written["failed"] | {"gone": "y"}}

    before = file.read_text()
    project.project.write({"test_a.py": "import missing"})
    assert (project.step(update_expected=True).code, file.read_text()) == (1, before)


SCRIPT = """
all=$(seq $PIPELINE_SHARD_INDEX $PIPELINE_SHARD_COUNT 2)
echo "<testsuite>$(for n in $all; do echo "<testcase name='t$n'>$(cat t$n)</testcase>"; done)</testsuite>" >r.xml
"""


@pytest.mark.slow
def test_merged_shards_write_a_file_that_serves_any_number_of_shards(offline, monkeypatch):
    step = f"[steps.test]\nkind = 'scripts'\n{KEY}scripts.own = {{ junit = 'r.xml', run = '''{SCRIPT}''' }}"
    offline.write({"pipeline.toml": step, "t1": "", "t2": "<failure message='wrong'/>"})
    runs, file = Runs(monkeypatch), offline.root / FILE

    def shards(**flags):
        found = []
        for index in (1, 2):
            runs(offline, "test-cpu", shard=(index, 2), **flags)
            found.append((offline.root / ".pipeline/runs/latest").resolve())
        return found

    updating = shards(update_expected=True)
    assert "Pass it here too" in call(offline, "report", *updating, expect=1)
    assert "shard 2/2 is missing" in call(offline, "report", updating[0], "--update-expected", expect=1)
    assert not file.exists()
    call(offline, "report", *updating, "--update-expected")
    assert [*tomllib.loads(file.read_text())["failed"]] == ["own", "own::t2"]
    call(offline, "report", *shards())
    assert runs(offline, "test-cpu")["test"].succeeded

    offline.write({"t1": "<skipped/>", "t2": ""})
    failing = shards()
    said = call(offline, "report", *failing, expect=1)
    assert all(each in said for each in ("t1' (unexpected-skip)", "t2' (unexpected-pass)", "stale entry: own"))
    call(offline, "report", *failing, "--update-expected")
    assert runs(offline, "test-cpu")["test"].succeeded

    offline.write({"pipeline.toml": step.replace("ci/", "other/")})
    assert "not its `expectations`" in call(offline, "report", *failing, "--update-expected", expect=2)


def test_a_ctest_step_retries_only_new_failures(offline, monkeypatch):
    listing = "add_test(ok true)\nadd_test(known false)\nadd_test(new false)\n"
    step = f'[steps.test]\nkind = "ctest"\nprepare = "true"\nretries = 1\n{KEY}'
    offline.write({"pipeline.toml": step, "CTestTestfile.cmake": listing, FILE: 'tests = 3\nfailed.known = "x"'})
    tests = Runs(monkeypatch)(offline, "test-cpu")["test"].tests
    assert [(test.verdict, len(test.attempts)) for test in tests] == [
        ("passed", 1),
        ("known-failure", 1),
        ("failed", 2),
    ]
