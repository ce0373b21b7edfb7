"""Finds the pytest tests that plugins tie together. Tests with a group in common run in one process, in order."""

from __future__ import annotations

import sys
from collections import defaultdict
from typing import Any, Iterator, Sequence, Tuple

import pytest

Ties = Iterator[Tuple[Any, str]]
"""Each is a test and the name of a group."""

_SCOPES = {"session": pytest.Session, "package": pytest.Package, "module": pytest.Module, "class": pytest.Class}
_ORDER_MARKERS = {"order", "run", "first", "second", "second_to_last", "last"}


def groups(config: Any, items: Sequence[Any], distribution: str) -> dict[Any, list[str]]:
    """The groups of each test. `distribution` is pytest-xdist's `--dist`."""
    found: dict[Any, list[str]] = defaultdict(list)
    marked: dict[str, list[tuple[Any, Any]]] = defaultdict(list)
    for item in items:
        for marker in item.iter_markers():
            marked[marker.name].append((item, marker))
    ordered = [pair for name in sorted(_ORDER_MARKERS) for pair in marked[name]]
    for ties in (
        _xdist(items, marked["xdist_group"], distribution),
        _dependency(config, items, marked["dependency"]),
        _order(config, items, ordered),
        _references(items, [*ordered, *marked["depends"]]),
        ((item, f"incremental:{item.parent.nodeid}") for item, _ in marked["incremental"]),  # From pytest's manual.
    ):
        for item, group in ties:
            found[item].append(group)
    return found


def _file(item: Any) -> str:
    return str(item.nodeid).partition("::")[0]


def _names(value: Any) -> list[str]:
    return [value] if isinstance(value, str) else [str(each) for each in value or ()]


def _xdist(items: Sequence[Any], marked: Sequence[tuple[Any, Any]], distribution: str) -> Ties:
    for item, marker in marked:
        yield item, str(marker.args[0] if marker.args else marker.kwargs.get("name", "default"))
    if distribution in ("loadfile", "loadscope"):
        for item in items:
            yield item, f"dist:{_file(item) if distribution == 'loadfile' else item.parent.nodeid}"


def _dependency(config: Any, items: Sequence[Any], marked: Sequence[tuple[Any, Any]]) -> Ties:
    """pytest-dependency skips a test unless the tests that it names have passed in the same process."""
    plugin = sys.modules.get("pytest_dependency")
    if plugin is None:
        return

    def group(item: Any, scope: str, name: str) -> str:
        node = item.getparent(_SCOPES.get(scope, pytest.Module))
        return f"dependency:{scope}:{node and node.nodeid}:{name}"

    wanted = set()
    for item, marker in marked:
        for name in _names(marker.kwargs.get("depends")):
            wanted.add(each := group(item, marker.kwargs.get("scope", "module"), name))
            yield item, each
    # What a call of `depends()` names is only known when it runs, so it may be any test that the plugin records.
    calling = list(_callers(items, plugin))
    yield from ((item, "dependency:any") for item in calling)
    for item in items if getattr(plugin, "_automark", False) else [item for item, _ in marked]:
        marker = item.get_closest_marker("dependency")
        for scope, depth in (("session", 0), ("package", 0), ("module", 1), ("class", 2)):
            name = (marker and marker.kwargs.get("name")) or item.nodeid.split("::", depth)[-1]
            if (each := group(item, scope, name)) in wanted:
                yield item, each
        if calling:
            yield item, "dependency:any"


def _callers(items: Sequence[Any], plugin: Any) -> Iterator[Any]:
    """The tests whose module, or a module of whose fixtures, has imported pytest-dependency's `depends`."""
    imports: dict[int, bool] = {}
    for item in items:
        fixtures = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
        functions = [fixture.func for overrides in fixtures.values() for fixture in overrides]
        modules = [getattr(getattr(item, "module", None), "__dict__", None)]
        for names in filter(None, modules + [getattr(function, "__globals__", None) for function in functions]):
            if id(names) not in imports:
                imports[id(names)] = any(value is plugin or value is plugin.depends for value in names.values())
            if imports[id(names)]:
                yield item
                break


def _order(config: Any, items: Sequence[Any], ordered: Sequence[tuple[Any, Any]]) -> Ties:
    """pytest-order and pytest-ordering. A place such as `last` is also relative to the module's unmarked tests."""
    across_modules = getattr(config.option, "order_scope", None) not in ("module", "class")
    placed = {_file(item) for item, marker in ordered if marker.args or set(marker.kwargs) - {"before", "after"}}
    placed |= {_file(item) for item, marker in ordered if not marker.kwargs}
    for item in items:
        if _file(item) in placed:
            yield item, "order" if across_modules else f"order:{_file(item)}"


def _references(items: Sequence[Any], marked: Sequence[tuple[Any, Any]]) -> Ties:
    """pytest-order's `before` and `after`, and pytest-depends' `on`, name tests, classes or files."""
    if not marked:
        return
    named: dict[str, list[Any]] = defaultdict(list)
    for item in items:
        for name in {_last_name(node.nodeid) for node in item.listchain()}:
            named[name].append(item)
    for item, marker in marked:
        for name in _names(marker.kwargs.get("name")):
            named[_last_name(name)].append(item)
    done = set()
    for item, marker in marked:
        for name in (name for key in ("before", "after", "on") for name in _names(marker.kwargs.get(key))):
            yield item, (group := f"reference:{_file(item)}:{name}")
            if group not in done:
                done.add(group)
                matches = named[_last_name(name)]
                nearby = [] if ".py" in name else [other for other in matches if _file(other) == _file(item)]
                yield from ((other, group) for other in nearby or matches)


def _last_name(test_id: str) -> str:
    return test_id.partition("[")[0].rpartition("::")[2].rpartition("/")[2]
