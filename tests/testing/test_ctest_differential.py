"""A ctest step gives plain ctest's verdicts. `python -m benchmarks.ctest_verdicts` does this for many more suites."""

import pytest

from tests.execution.conftest import Runs
from tests.testing.ctest_suites import compare, put_ctest_on_path


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_a_generated_suite_ends_as_under_plain_ctest(seed, tmp_path, monkeypatch):
    put_ctest_on_path(monkeypatch)
    differences, verdicts = compare(seed, tmp_path, Runs(monkeypatch))
    assert verdicts
    assert differences == [], (tmp_path / "project/suite").read_text()
