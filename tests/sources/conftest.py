import pytest

from pipeline.common.progress import Progress
from pipeline.sources.resolve import Resolver
from pipeline.storage.store import Store


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "cache")


@pytest.fixture
def resolver(store):
    return Resolver(store, Progress())


@pytest.fixture
def up(tmp_path):
    """Where a test's upstream repository goes. A project reaches it as `../up.git`."""
    return tmp_path / "up.git"
