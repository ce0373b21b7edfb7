"""What a value can hold: the strings and functions that reach it.

The order of instructions and the fields of an object are ignored, so a value holds all that was ever written into it
or into what it points to. That gives one answer for -O0, where everything passes through the stack, and for -O2.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from . import pytorch
from .bitcode import Node
from .facts import (
    COMPUTED,
    LOOKED_UP,
    NAMESPACE,
    OPAQUE,
    PARAMETER,
    SPLICED,
    SYMBOL,
    TEXT,
    Fact,
    in_role,
    initial_facts,
)
from .program import Symbol

RESULT = -1
MAX_DEPTH = 60
"""How many functions deep a returned name is followed."""

_DERIVED = {
    "load",
    "getelementptr",
    "bitcast",
    "addrspacecast",
    "ptrtoint",
    "inttoptr",
    "freeze",
    "extractvalue",
    "extractelement",
}
_MERGED = {"phi", "select", "insertvalue", "insertelement", "shufflevector", "constant"}
_COPY = re.compile(r"(llvm\.)?mem(cpy|move)\b|strn?cpy$")
_LIBRARY = re.compile(r"(std|__gnu_cxx|c10|torch)::|llvm\.|operator new|[mc]alloc$|strdup$")
_STRING_BUILDER = re.compile(
    r"std::.*string(_view)?::(_M_)?(append|insert|replace\w*|mutate|push_back|pop_back|erase|resize|substr|operator\+=)$"
    r"|std::(.*::)?(operator\+|operator<<|to_string|__str_concat|__ostream_insert|v?format)$"
    r"|c10::(str$|detail::_str)|fmt::|_*v?sn?printf|strn?cat$"
)


def is_library(function: Symbol) -> bool:
    """Whether a call is approximated as "the first argument and the result now hold all arguments"."""
    return bool(_LIBRARY.match(function.name))


class Flows:
    """The flow of each function, made when it is first asked for."""

    def __init__(self, is_lookup: Callable[[Symbol], bool]) -> None:
        self.is_lookup = is_lookup
        self._flows: dict[Symbol, Flow] = {}
        self._held: dict[Symbol, frozenset[Fact]] = {}
        self.depth = 0

    def __getitem__(self, function: Symbol) -> Flow:
        if function not in self._flows:
            self._flows[function] = Flow(function, self)
        return self._flows[function]

    def held_by(self, variable: Symbol) -> frozenset[Fact]:
        """What a global starts with, and what any function writes into it."""
        if variable not in self._held:
            self._held[variable] = frozenset()  # A global may point to itself.
            facts = set(initial_facts(variable))
            if variable.kind == "variable":
                for user in variable.users:
                    if user.kind == "function":
                        facts.update(self._from_callers(user, self[user].written_to(variable)))
            self._held[variable] = frozenset(facts)
        return self._held[variable]

    def _from_callers(self, function: Symbol, facts: Iterable[Fact]) -> Iterator[Fact]:
        """The facts, with what any caller passes in place of each parameter."""
        pending = [(function, fact) for fact in facts]
        seen = set(pending)
        while pending:
            function, fact = pending.pop()
            if fact.kind != PARAMETER:
                yield fact
                continue
            for caller in (user for user in function.users if user.kind == "function"):
                for call in self[caller].calls.get(function, ()):
                    new = {(caller, passed) for passed in self[caller].substitute([fact], call)} - seen
                    seen |= new
                    pending.extend(new)


class Flow:
    """One function, as a graph from each value to the values that it holds."""

    def __init__(self, function: Symbol, flows: Flows) -> None:
        assert function.file
        self._flows = flows
        self._nodes = function.nodes()
        self._symbols = {at: function.file[n.label].target for at, n in enumerate(self._nodes) if n.opcode == "global"}
        self._holds: dict[int, list[int]] = defaultdict(list)
        self._stored: dict[int, list[int]] = defaultdict(list)
        self._copied: dict[int, set[str]] = defaultdict(set)
        self._own: dict[int, list[Fact]] = defaultdict(list)
        self._roles: dict[int, str] = {}
        self._outputs: dict[int, tuple[Symbol, int, Sequence[int]]] = {}
        self._known: dict[int, frozenset[Fact]] = {}
        self.calls: dict[Symbol, list[Sequence[int]]] = defaultdict(list)
        """The arguments of each direct call, by callee."""
        for at, node in enumerate(self._nodes[:]):
            self._read(at, node)
        for at, pieces in self._copied.items():
            if len(pieces) > 1:
                self._own[at].append(Fact(SPLICED))

    def facts(self, value: int) -> frozenset[Fact]:
        """All that a value can hold, in terms of this function's parameters."""
        while self._nodes[value].opcode in _DERIVED and self._nodes[value].operands[0] < value:
            value = self._nodes[value].operands[0]
        if value not in self._known:
            if self._flows.depth > MAX_DEPTH:
                return frozenset([Fact(OPAQUE)])
            self._known[value] = frozenset()  # Ends a recursion.
            self._flows.depth += 1
            self._known[value] = frozenset(self._gather([value]))
            self._flows.depth -= 1
        return self._known[value]

    def substitute(self, facts: Iterable[Fact], arguments: Sequence[int]) -> frozenset[Fact]:
        """A callee's facts, with this call's arguments in place of its parameters."""
        found: set[Fact] = set()
        for fact in facts:
            if fact.kind != PARAMETER:
                found.add(fact)
            elif fact.value < len(arguments):
                found.update(in_role(self.facts(arguments[fact.value]), fact.role))
        return frozenset(found)

    def written_to(self, variable: Symbol) -> set[Fact]:
        return self._gather(held for at, s in self._symbols.items() if s is variable for held in self._holds[at])

    def _gather(self, values: Iterable[int]) -> set[Fact]:
        found: set[Fact] = set()
        pending = [(value, "") for value in values]
        seen = set(pending)
        while pending:
            at, role = pending.pop()
            role = role or self._roles.get(at, "")
            onward = [(held, role) for held in self._holds.get(at, ())]
            facts = list(self._own.get(at, ()))
            if at in self._symbols:
                facts.extend(self._facts_of_global(self._symbols[at]))
            elif at in self._outputs:
                callee, position, arguments = self._outputs[at]
                for fact in self._flows[callee]._output(position):
                    if fact.kind != PARAMETER:
                        facts.append(fact)
                    elif fact.value < len(arguments):
                        onward.append((arguments[fact.value], role or fact.role))
            found.update(in_role(facts, role))
            pending.extend(set(onward) - seen)
            seen.update(onward)
        return found

    def _facts_of_global(self, symbol: Symbol) -> Iterable[Fact]:
        return [Fact(SYMBOL, symbol)] if symbol.kind in ("function", "undefined") else self._flows.held_by(symbol)

    def _output(self, position: int) -> Iterable[Fact]:
        """What this function returns, or leaves in the object that a parameter points to."""
        if position != RESULT:
            is_parameter = position < len(self._nodes) and self._nodes[position].opcode == "parameter"
            return self.facts(position) if is_parameter else ()
        returns = [node for node in self._nodes if node.opcode == "ret" and node.operands]
        return [fact for node in returns for fact in self.facts(node.operands[0])]

    def _read(self, at: int, node: Node) -> None:
        if node.opcode in _DERIVED:
            self._holds[at].append(node.operands[0])
        elif node.opcode in _MERGED:
            self._holds[at].extend(node.operands[1:] if node.opcode == "select" else node.operands)
        elif node.opcode == "parameter":
            self._own[at].append(Fact(PARAMETER, at))
        elif node.opcode == "chars":
            self._own[at].append(Fact(TEXT, node.label))
        elif node.opcode == "store":
            value, pointer = node.operands
            for target in self._write(pointer, value):
                self._stored[target].append(value)
                if self._nodes[value].opcode == "chars":
                    self._copied[target].add(self._nodes[value].label)
        elif node.opcode == "call":
            self._read_call(at, node)

    def _read_call(self, at: int, node: Node) -> None:
        *arguments, called = node.operands
        callee = self._symbols.get(called)
        if callee is None:
            if node.label == "pointer":
                self._own[at].append(Fact(OPAQUE))
            return
        self.calls[callee].append(arguments)
        if callee.name == pytorch.LIBRARY_CONSTRUCTOR and len(arguments) > 2:
            self._write(arguments[0], self._role_node(NAMESPACE, arguments[2:3]))
        elif callee.name == pytorch.LIBRARY_INITIALISER and len(arguments) > 3:
            self._write(arguments[0], self._role_node(NAMESPACE, arguments[3:4]))
            if arguments[2] in self._symbols:
                self.calls[self._symbols[arguments[2]]].append(arguments[:1])
        elif pytorch.REGISTRY_METHOD.match(callee.name):
            if arguments:  # It returns the registry, which must not gather every name and kernel that it is given.
                self._nodes[at] = Node("bitcast", (arguments[0],))
                self._holds[at].append(arguments[0])
        elif self._flows.is_lookup(callee):
            self._holds[at].append(self._role_node(LOOKED_UP, arguments))
            if node.label == "void" and arguments:
                self._write(arguments[0], at)
        elif _COPY.match(callee.name) and len(arguments) > 1:
            literal = self._literal(arguments[1])
            for target in self._write(arguments[0], arguments[1]):
                self._copied[target].update([literal] if literal else ())
        elif _STRING_BUILDER.match(callee.name):
            self._own[at].append(Fact(COMPUTED))
            if arguments and (node.label == "void" or not callee.name.startswith("c10::")):
                self._write(arguments[0], at)
        elif callee.kind == "function" and (not is_library(callee) or _makes_library(callee)):
            self._follow(at, node, callee, arguments)
        elif is_library(callee) and node.label != "number":
            self._holds[at].extend(arguments)
            if not callee.name.startswith("llvm."):
                self._own[at].append(Fact(SYMBOL, callee))  # A template's body is what mentions a lambda or TORCH_FN.
                if arguments:
                    self._write(arguments[0], at)
        elif node.label == "pointer":
            self._own[at].append(Fact(OPAQUE))

    def _follow(self, at: int, node: Node, callee: Symbol, arguments: Sequence[int]) -> None:
        if node.label == "pointer":
            self._outputs[at] = (callee, RESULT, arguments)
        for position, argument in enumerate(arguments):
            output = self._new_node()
            self._outputs[output] = (callee, position, arguments)
            self._write(argument, output)

    def _new_node(self) -> int:
        self._nodes.append(Node("nothing"))
        return len(self._nodes) - 1

    def _role_node(self, role: str, values: Sequence[int]) -> int:
        at = self._new_node()
        self._holds[at].extend(values)
        self._roles[at] = role
        return at

    def _literal(self, at: int) -> str | None:
        symbol = self._symbols.get(at)
        return symbol.text if symbol else None

    def _write(self, pointer: int, value: int) -> list[int]:
        targets = list(self._targets(pointer))
        for target in targets:
            self._holds[target].append(value)
        return targets

    def _targets(self, pointer: int) -> Iterator[int]:
        """The objects that a pointer may lead into."""
        pending = [(pointer, 0)]
        seen = set(pending)
        while pending:
            at, loads = pending.pop()
            node = self._nodes[at]
            if node.opcode in _DERIVED:
                onward = [(node.operands[0], min(loads + (node.opcode == "load"), 3))]
            elif node.opcode in _MERGED:
                onward = [(operand, loads) for operand in node.operands]
            elif node.opcode in ("alloca", "parameter", "call") or self._is_variable(at):
                yield at
                onward = [(stored, loads - 1) for stored in self._stored.get(at, ())] if loads else []
                if node.opcode == "call" and at in self._holds and len(node.operands) > 1:
                    onward.append((node.operands[0], loads))  # As std::move and chained setters do.
            else:
                continue
            pending.extend(set(onward) - seen)
            seen.update(onward)

    def _is_variable(self, at: int) -> bool:
        return at in self._symbols and self._symbols[at].kind == "variable"


def _makes_library(function: Symbol) -> bool:
    return any(mentioned.name == pytorch.LIBRARY_CONSTRUCTOR for mentioned in function.mentions)
