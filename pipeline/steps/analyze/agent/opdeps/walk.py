"""Finding the operators that each operator calls, by following every symbol that its kernels refer to."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator

from .program import Symbol


class Walk:
    """The part of a program that some starting points reach. An edge to a string is a call of that operator."""

    def __init__(self, starts: Iterable[Symbol | str], edges: Callable[[Symbol], Iterable[Symbol | str]]) -> None:
        self._edges: dict[Symbol, list[Symbol | str]] = {}
        self._operators: list[str] = []
        self._reach: dict[Symbol | str, int] = {}
        """The operators that a node reaches, as a bit set, so that a shared helper function is walked only once."""
        order = list(self._callees_first(starts, edges))
        changed = True
        while changed:  # Only a recursion needs more than one round.
            changed = False
            for symbol in order:
                reach = self._union(self._edges[symbol])
                changed |= reach != self._reach[symbol]
                self._reach[symbol] = reach

    def __contains__(self, symbol: Symbol) -> bool:
        return symbol in self._edges

    def operators(self, starts: Iterable[Symbol | str]) -> list[str]:
        found, bits = [], self._union(starts)
        while bits:
            highest = bits.bit_length() - 1
            found.append(self._operators[highest])
            bits ^= 1 << highest
        return found

    def paths(self, starts: Iterable[Symbol | str]) -> dict[str, list[str]]:
        """A shortest chain of functions to each operator."""
        came_from: dict[Symbol | str, Symbol | None] = dict.fromkeys(sorted(starts, key=_sort_key))
        queue = deque(came_from)
        while queue:
            node = queue.popleft()
            if not isinstance(node, str):
                for following in sorted(self._edges[node], key=_sort_key):
                    if self._reach[following] and following not in came_from:
                        came_from[following] = node
                        queue.append(following)
        return {node: _chain(node, came_from) for node in came_from if isinstance(node, str)}

    def _union(self, nodes: Iterable[Symbol | str]) -> int:
        bits = 0
        for node in nodes:
            if reach := self._reach[node]:
                bits = bits | reach if bits else reach
        return bits

    def _callees_first(
        self, starts: Iterable[Symbol | str], edges: Callable[[Symbol], Iterable[Symbol | str]]
    ) -> Iterator[Symbol]:
        stack: list[tuple[Symbol | None, Iterator[Symbol | str]]] = [(None, iter(starts))]
        while stack:
            node = next((node for node in stack[-1][1] if node not in self._reach), None)
            if node is None:
                if finished := stack.pop()[0]:
                    yield finished
            elif isinstance(node, str):
                self._reach[node] = 1 << len(self._operators)
                self._operators.append(node)
            else:
                self._reach[node] = 0
                self._edges[node] = list(edges(node))
                stack.append((node, iter(self._edges[node])))


def _sort_key(node: Symbol | str) -> str:
    return node if isinstance(node, str) else node.mangled


def _chain(operator: str, came_from: dict[Symbol | str, Symbol | None]) -> list[str]:
    chain, symbol = [], came_from[operator]
    while symbol:
        chain.append(symbol.signature)
        symbol = came_from[symbol]
    return chain[::-1]
