"""Generated suites get plain pytest's exit code and verdicts. `benchmarks/pytest_verdicts.py` tries many more."""

import pytest

from tests.testing.pytest_suites import differences


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))])
def test_a_generated_suite_gets_the_results_of_plain_pytest(both, seed):
    tests, found = differences(seed, both)
    assert tests >= 14
    assert not found
