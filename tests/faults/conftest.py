import pytest

from pipeline.storage.locks import locked_if_free
from tests.support.projects import git


@pytest.fixture
def nothing_is_left(api):
    """Asserts that no container, lock or half-written cache entry stays behind, and that the checkout is clean."""

    def check(project):
        assert not project.containers(api)
        for lock in [*project.root.glob(".pipeline/locks/*"), *project.cache.glob("locks/*"), project.cache / "lock"]:
            with locked_if_free(lock) as free:
                assert free, lock
        assert not list(project.cache.glob("tmp/*"))
        assert git(project.root, "-c", "safe.directory=*", "--no-optional-locks", "status", "--porcelain") == ""

    return check
