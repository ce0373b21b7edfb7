"""No marked value leaves the machine, whichever way it came in and whatever a step does with it."""

import pytest

from pipeline.common import host_values
from pipeline.storage import outgoing, searching
from tests.support.spills import leaks

pytestmark = pytest.mark.usefixtures("run")


@pytest.mark.slow
@pytest.mark.parametrize("seed", [9, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (0, 11))])
def test_nothing_leaves(offline, seed):
    found, left = leaks(offline, seed)
    assert found == []
    assert (left / "export/run/repro.tar.gz").exists()
    assert (left / "report/test-durations.json").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "name", "broken", "leaks_into"),
    [
        (searching, "_occurrences", lambda *_: iter(()), ["results.tar", "remote/v1/results", ".whl"]),
        (host_values, "is_plain", lambda *_: True, ["plan.json", "logs/wheel-cpu.log"]),
        (outgoing, "redacted", lambda value, _: value, ["plan.json", "builds/wheel-cpu.json"]),
    ],
)
def test_it_finds_a_leak_when_a_guard_is_taken_out(offline, monkeypatch, module, name, broken, leaks_into):
    monkeypatch.setattr(module, name, broken)
    orders = {"bash": (None, "plain", False), "wheel": ("pass-env", "tar.gz in zip", False)}
    found = [path for way, path in leaks(offline, 0, ("bash", "wheel"), orders)[0] if way == "pass-env"]
    assert [place for place in leaks_into if not any(place in path for path in found)] == []
