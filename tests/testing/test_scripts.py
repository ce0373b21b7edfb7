"""The scripts runner, and the files that scripts hand over."""

import pytest

PASSED = '<testsuite><testcase classname="c" name="a"/><testcase name="b"><skipped/></testcase></testsuite>'
FAILED = '<testsuites><testsuite><testcase name="a"><failure message="no"/></testcase></testsuite></testsuites>'
REPORTS = {"passed": PASSED, "failed": FAILED, "empty": "<testsuite/>", "cut": PASSED[:40], "stale.xml": PASSED}

FAULTY = """
test-timeout = 60
[steps.test.scripts]
told = { run = 'test "$WHERE $PIPELINE_GPUS" = "cpu 0"', env = { WHERE = "{{ device }}" }, gpus = 2 }
elsewhere = { run = "false", when = "device == 'cuda'" }
fails = { run = "echo the reason; false | true" }
crashes = { run = "kill -SEGV $$" }
hangs = { run = "sleep 600", timeout = 1 }
linked = { run = "mkdir -p /tmp/logs/a; cp passed /tmp/logs/a/test.xml; ln -s /tmp/logs logs", junit = "logs/**/*.xml" }
hides = { run = "cp failed 1.xml", junit = "1.xml" }
stale = { run = "true", junit = "stale.xml" }
empty = { run = "cp empty 2.xml", junit = "2.xml" }
cut = { run = "cp cut 3.xml", junit = "3.xml" }
"""


@pytest.mark.slow
@pytest.mark.each_engine
def test_each_fault_gets_its_verdict(suite):
    project = suite(REPORTS, FAULTY, kind="scripts")
    run = project.run()
    assert run.code == 1
    assert run.verdicts() == {
        "told": "passed",
        "elsewhere": "skipped",
        "fails": "failed",
        "crashes": "crashed",
        "hangs": "timeout",
        "linked": "passed",
        "linked::c::a": "passed",
        "linked::b": "skipped",
        "hides": "failed",
        "hides::a": "failed",
        "stale": "error",
        "empty": "error",
        "cut": "error",
    }
    assert "the reason" in run.test("fails").failure.output
    assert "no file that matches stale.xml" in run.test("stale").failure.message
    assert project.run("-k", "told").verdicts() == {"told": "passed"}
    assert "all 1 tests were skipped" in project.run("-k", "elsewhere").step.reason


@pytest.mark.slow
@pytest.mark.each_engine
def test_a_script_is_told_its_shard_and_a_shared_glob_is_used_in_turn(suite):
    scripts = """
[steps.test.scripts.split]
run = '''echo "<testsuite><testcase name='$PIPELINE_SHARD_INDEX of $PIPELINE_SHARD_COUNT'/></testsuite>" >r.xml
sleep 0.3'''
junit = "r.xml"
[steps.test.scripts.whole]
run = '''echo "<testsuite><testcase name='$PIPELINE_SHARD'/></testsuite>" >r.xml; sleep 0.3'''
sharded = false
junit = "*.xml"
[steps.test.scripts.idle]
run = "cp empty idle.report"
sharded = true
junit = "idle.report"
"""
    project = suite({"empty": "<testsuite/>"}, scripts, kind="scripts")
    first, second = (project.run("--shard", f"{index}/2", "--workers", "3") for index in (1, 2))
    assert (first.code, second.code) == (0, 0)
    assert set(first.verdicts()) == {"split[1/2]", "split[1/2]::1 of 2", "whole", "whole::1/1", "idle[1/2]"}
    assert set(second.verdicts()) == {"split[2/2]", "split[2/2]::2 of 2", "idle[2/2]"}
    report = project.report(first, second)
    assert report.code == 1
    assert "the script idle reported no test on any shard" in report.output


def test_the_steps_timeout_is_pinned_on_the_running_script(suite):
    scripts = 'timeout = 3\nworkers = 1\nscripts = { hangs.run = "sleep 600", later.run = "true" }'
    run = suite({}, scripts, kind="scripts").run()
    assert (run.code, run.verdicts()) == (1, {"hangs": "timeout", "later": "not-run"})
