"""A command that a message tells the user to run works when it is pasted into the same shell."""

import re
import shlex

import pytest

from tests.execution.conftest import Runs
from tests.support.inprocess import call
from tests.support.projects import commit

FAILING = '[steps.lint]\nrun = "false"\n'


@pytest.mark.parametrize(
    ("file", "given", "repeated"),
    [
        ("pipeline.toml", "./pipeline.toml", []),
        ("it's here/pipeline.toml", "it's here/pipeline.toml", ["--config", "it's here"]),
        ("other.toml", "other.toml", ["--config", "other.toml"]),
    ],
)
def test_it_acts_on_the_same_project(offline, monkeypatch, file, given, repeated):
    Runs(monkeypatch)
    commit(offline.write({"pipeline.toml": "", "noxfile.py": ""} | {file: FAILING}).root)

    def advice(*words, expect, env=None):
        output = call(offline, *words, "--config", given, expect=expect, env=env)
        return shlex.split(re.search(r"(?:Run `|to replay: )pipeline ([^`\n]*)", output)[1])

    assert advice("run", "lint-cpu", "--locked", expect=2) == ["lock", *repeated]
    assert advice("run", "lint-cpu", "--runtime=host", expect=1)[2:] == repeated
    in_ci = advice("run", "lint-cpu", "--runtime=host", expect=1, env={"PIPELINE_CI_JOB": "cpu", "GITHUB_RUN_ID": "7"})
    assert in_ci == ["repro", "7", "--job", "cpu", *(repeated if file == "other.toml" else [])]

    check = ["workflow", "--check", "--output", "my flow.yml"]
    call(offline, *advice(*check, expect=1))
    call(offline, *check, "--config", given)


def test_init_names_the_noxfile_of_another_folder(offline):
    offline.write({"my lib/pyproject.toml": '[project]\nname = "lib"\nversion = "1"\n'})
    assert "Next: nox -f 'my lib/noxfile.py' -s ci-cpu" in call(offline, "init", "my lib")
