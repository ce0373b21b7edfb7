import pytest

from tests.migrations.support import copy_of


@pytest.fixture(scope="module")
def new_copy(request, engine, tmp_path_factory):
    """Makes copies of the module's EXAMPLE. They share a cache, so that each builds only what it changes."""
    cache = tmp_path_factory.mktemp("cache")
    return lambda: copy_of(request.module.EXAMPLE, tmp_path_factory.mktemp("copy"), cache)


@pytest.fixture
def example(new_copy):
    return new_copy()
