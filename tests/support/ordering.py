"""A pytest plugin that chooses the order in which parallel workers take the test files."""

from collections import defaultdict

import pytest


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """One worker builds the shared image at once, while the others run the tests that need no engine.

    Otherwise the files with most tests go first, so that the workers end together.
    """
    files = defaultdict(list)
    for item in items:
        files[item.path].append(item)
    with_engine, without = [], []
    for tests in sorted(files.values(), key=len, reverse=True):
        (with_engine if any("engine" in test.fixturenames for test in tests) else without).append(tests)
    items[:] = [test for tests in (*with_engine[:1], *without, *with_engine[1:]) for test in tests]
