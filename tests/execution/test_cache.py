"""Looking a step up in the cache, and what a run does with a bug of ours."""

import pytest

from pipeline.execution import runner
from pipeline.execution.jobs import steps
from tests.support.inprocess import call

STEP = """
[steps.make]
inputs = ["a"]
run = 'test "$(cat a)" != bad; cp a "$PIPELINE_OUT"'
"""


def outcome(run, project, **flags):
    step = run(project, "make-cpu", **flags)["make"]
    return step.status, step.why


def test_a_pass_is_restored_until_an_input_changes_and_again_when_it_changes_back(run, offline):
    offline.configure(STEP, {"a": "1"})
    assert outcome(run, offline) == ("passed", ["it has not passed in this checkout before"])
    assert outcome(run, offline.write({"unseen": ""})) == ("cached", [])
    assert outcome(run, offline.write({"a": "2"})) == ("passed", ["file a changed"])
    assert outcome(run, offline.write({"a": "1"})) == ("cached", [])
    assert (offline.out("make") / "a").read_text() == "1"
    assert outcome(run, offline, no_cache=True) == ("passed", ["--no-cache was given"])


def test_a_failure_is_not_cached_and_removes_the_earlier_result(run, offline):
    outcome(run, offline.configure(STEP, {"a": "1"}))
    offline.write({"a": "bad"})
    assert [outcome(run, offline)[0] for _ in range(2)] == ["failed", "failed"]
    assert not list(offline.out("make").iterdir())


def test_a_damaged_entry_is_a_miss(run, offline):
    outcome(run, offline.configure(STEP, {"a": "1"}))
    (entry,) = offline.cache.glob("results/*")
    entry.write_bytes(entry.read_bytes().replace(b'"a"', b'"b"'))
    assert outcome(run, offline) == ("passed", ["its result is no longer in the cache"])


def test_explaining_runs_nothing(run, offline):
    assert outcome(run, offline.configure(STEP, {"a": "1"}), mode="explain")[0] == "skipped"
    assert not offline.out("make").exists()


def test_an_option_that_only_a_scripts_env_reads_is_no_cached_pass(run, offline):
    config = """
        [options]
        good = true
        [steps.test]
        kind = "scripts"
        options = []
        scripts.one = { run = "$VERDICT", env.VERDICT = "{{ options.good }}" }
    """
    assert run(offline.configure(config), "test-cpu")["test"].status == "passed"
    assert run(offline, "test-cpu", settings=[("good", "false")])["test"].status == "failed"


@pytest.mark.parametrize(
    ("module", "function"), [(steps, "gather"), (runner, "plan_project"), (runner, "state_folder")]
)
def test_a_bug_of_ours_exits_70_and_asks_for_a_report(run, offline, monkeypatch, module, function):
    monkeypatch.setattr(module, function, lambda *_, **__: 1 / 0)
    output = call(offline.configure(STEP, {"a": "1"}), "run", "make-cpu", expect=70)
    assert "Please report it" in output
    assert "ZeroDivisionError" in output


def test_a_failure_over_a_file_that_inputs_leaves_out_says_so(run, offline):
    offline.configure('[steps.make]\ninputs = ["a"]\nrun = "cat ./tests/hooks.h"', {"a": "", "tests/hooks.h": ""})
    assert (
        "The project has tests/hooks.h, but this step's `inputs` leave it out"
        in run(offline, "make-cpu")["make"].reason
    )
