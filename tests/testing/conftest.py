import pytest

from tests.testing.beside_plain import Both
from tests.testing.suites import Sample


@pytest.fixture
def suite(project):
    """Makes a project with one test step, from its files and the step's settings."""
    return Sample(project).fill


@pytest.fixture
def both(tmp_path, monkeypatch):
    """Makes a project that can run under plain pytest and as a pytest step, with no engine."""
    return Both(tmp_path, monkeypatch).fill
