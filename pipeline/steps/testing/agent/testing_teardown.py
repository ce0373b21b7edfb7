"""Watches the teardown of fixtures that several tests share.

pytest blames a failure there on whichever test came last, and that test may be quarantined, or pass on a retry.
"""

from __future__ import annotations

from typing import Any, Callable

import _pytest.fixtures
import _pytest.runner
import pytest


class SharedTeardowns:
    def __init__(self, config: Any, tell: Callable[..., None]) -> None:
        self.failed: list[tuple[Any, str]] = []
        """The module, class or other node whose teardown failed, and the exception."""
        self._config, self._tell, self._inside = config, tell, False
        fixtures: Any = _pytest.fixtures.FixtureDef
        state: Any = _pytest.runner.SetupState
        finish, add = fixtures.finish, state.addfinalizer

        def finish_watched(fixture: Any, request: Any) -> None:
            """A fixture with parameters is also torn down when the next test needs another value."""
            if fixture.scope == "function":
                finish(fixture, request)
            else:
                self._watch(request.node, lambda: finish(fixture, request))

        def add_watched(setup: Any, finalizer: Callable[[], object], node: Any) -> None:
            add(setup, (lambda: self._watch(node, finalizer)) if self._is_shared(node) else finalizer, node)

        fixtures.finish, state.addfinalizer = finish_watched, add_watched

    def _is_shared(self, node: Any) -> bool:
        """A test may run another pytest session in this process, whose nodes are not ours."""
        return not isinstance(node, pytest.Item) and getattr(node, "config", None) is self._config

    def _watch(self, node: Any, teardown: Callable[[], object]) -> None:
        __tracebackhide__ = True
        if self._inside or not self._is_shared(node):
            teardown()
            return
        self._inside = True
        self._tell("teardown", place=place(node))  # In case the process dies.
        try:
            teardown()
        except (Exception, SystemExit, pytest.fail.Exception) as error:
            if not isinstance(error, pytest.xfail.Exception):
                self.failed.append((node, f"{type(error).__name__}: {error}"))
            raise
        finally:
            self._inside = False
            self._tell("teardown")


def place(node: Any) -> str:
    return "the session" if isinstance(node, pytest.Session) else str(node.nodeid)
