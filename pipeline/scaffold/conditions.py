"""How the conditions of a build script depend on environment variables."""

import ast
import re
from collections.abc import Iterable, Iterator

from pipeline.scaffold.cmake import is_on

_READ = re.compile(
    r"""(?:env[\w.]*[(\[]|^(?='\w+' (?:not )?in [\w.]*environ))'([A-Z]\w*)'(?:, (?:default=)?'?([\w.]*))?""",
    re.IGNORECASE,
)
"""`os.getenv('A', '0')`, `environ['A']`, `'A' in os.environ` or `env_flag('A')`, as `ast.unparse` writes them."""


class Conditions:
    def __init__(self, tree: ast.Module) -> None:
        self._nodes = list(ast.walk(tree))
        assignments = [
            (ast.unparse(node.targets[0]), node.value) for node in self._nodes if isinstance(node, ast.Assign)
        ]
        names = [name for name, _ in assignments]
        self._constants = {name: value for name, value in assignments if names.count(name) == 1}
        self._functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}

    def variables(self) -> Iterator[tuple[str, str, list[str]]]:
        """Each variable that is read, with its default and the values that it is compared with."""
        tests = sorted(self._nodes, key=lambda node: not isinstance(node, ast.Compare))
        reads = (self._read(node) for node in tests if isinstance(node, ast.Compare | ast.Call | ast.Subscript))
        return filter(None, reads)

    def settings(self, test: ast.expr, wanted: bool, seen: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
        """The variables whose default keeps the condition from being `wanted`, each with a value that does not."""
        if isinstance(test, ast.UnaryOp):
            yield from self.settings(test.operand, not wanted, seen)
        elif isinstance(test, ast.BoolOp):
            yield from (setting for part in test.values for setting in self.settings(part, wanted, seen))
        elif isinstance(test, ast.Name) and test.id in self._constants and test.id not in seen:
            yield from self.settings(self._constants[test.id], wanted, (*seen, test.id))
        elif read := self._read(test):
            name, default, words = read
            negated = isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.NotEq | ast.NotIn | ast.Is)
            if (default in words if words else is_on(default)) != (must_match := wanted != negated):
                opposite = "0" if is_on(default) else "1"
                yield name, ((words or ["1"])[0] if must_match else opposite)

    def always_run(self, nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
        """The code that runs on any machine if no variable is set."""
        for node in nodes:
            if isinstance(node, ast.If):
                test = self._constants.get(ast.unparse(node.test).removeprefix("not "), node.test)
                by_default = not isinstance(test, ast.BoolOp) and any(self.settings(node.test, False))
                if by_default or ast.unparse(test) == "__name__ == '__main__'":
                    yield from self.always_run(node.body)
                elif isinstance(node.body[-1], ast.Raise):
                    yield node
                elif any(isinstance(inner, ast.Return | ast.Continue) for inner in ast.walk(node)):
                    return
            elif not isinstance(node, ast.IfExp | ast.BoolOp | ast.Try | ast.FunctionDef | ast.ClassDef):
                yield node
                yield from self.always_run(ast.iter_child_nodes(node))
                if isinstance(node, ast.Call) and (called := self._functions.pop(ast.unparse(node.func), None)):
                    yield from self.always_run(called.body)

    def _read(self, node: ast.expr) -> tuple[str, str, list[str]] | None:
        compared = node.comparators[0] if isinstance(node, ast.Compare) else ast.Tuple([])
        subject = self._constants.get(ast.unparse(node.left), node) if isinstance(node, ast.Compare) else node
        if not (match := _READ.search(ast.unparse(subject))):
            return None
        words = [
            str(item.value) for item in ast.walk(compared) if isinstance(item, ast.Constant) and item.value is not None
        ]
        return match[1], (match[2] or "").replace("None", ""), words
