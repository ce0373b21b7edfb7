"""One ctest test that runs several GoogleTest programs."""

from types import SimpleNamespace

import pytest

from pipeline.steps.testing.googletest import GoogleTest

START = "[==========] Running 1 test from 1 test suite.\n"
END = "[==========] 1 test from 1 test suite ran. (0 ms total)\n"


@pytest.mark.parametrize(
    ("output", "outcome"),
    [
        (START + START + END, "crashed"),
        (START + END + START + END, "passed"),
        (START + START + END + END, "passed"),  # Side by side.
        (START + END + START, "passed"),  # ctest cut the output.
    ],
)
def test_an_early_exit_is_seen_before_the_last_program(tmp_path, output, outcome):
    test = SimpleNamespace(name="t", command=["sh"], environment={}, get=lambda name: None)
    watch = GoogleTest(SimpleNamespace(root=tmp_path, inside=str), tmp_path, [test], set())
    (watch.folder_of(test) / "started").touch()
    watch.judge(test, attempt := SimpleNamespace(outcome="passed", output=output))
    assert attempt.outcome == outcome
