import pytest

from tests.testing.suites import Sample


@pytest.fixture
def suite(project):
    """Makes a project with one test step, from its files and the step's settings."""
    return Sample(project).fill
