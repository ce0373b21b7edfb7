"""Reading Python files without running them."""

import ast
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pipeline.common.errors import ConfigError
from pipeline.scaffold.files import Files, strings, table


def parse(files: Files, path: str, *, strict: bool = False) -> ast.Module:
    """A file that is not valid Python is empty, unless `strict`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(files.source(path), path)
    except (SyntaxError, ValueError, RecursionError) as error:
        if strict:
            raise ConfigError(f"{files.root / path} is not valid Python: {error}") from None
        return ast.Module([], [])


def imports(node: ast.AST, *, optional: bool = True, in_test: bool = False) -> Iterator[str]:
    """The absolute imports. Without `optional`, none that the module or a test may get by without."""
    may_skip = any("skip" in ast.unparse(decorator) for decorator in getattr(node, "decorator_list", ()))
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield node.module
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif optional or not (may_skip or getattr(node, "handlers", None) or (isinstance(node, ast.If) and not in_test)):
        in_test |= isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test")
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr):
                yield from imports(child, optional=optional, in_test=in_test)


def top_level_imports(trees: list[ast.Module], *, optional: bool = True) -> set[str]:
    return {name.partition(".")[0] for tree in trees for name in imports(tree, optional=optional)}


def sibling_imports(tree: ast.Module) -> Iterator[str]:
    """The `a` of `from . import a` and `from .a import b`."""
    for node in tree.body:
        if isinstance(node, ast.ImportFrom) and node.level == 1:
            yield from [node.module.partition(".")[0]] if node.module else (alias.name for alias in node.names)


def build_scripts(files: Files) -> dict[str, ast.Module]:
    """setup.py, a build backend within the project, and the project's modules that those import."""
    backend = tuple(
        f"{path.strip('./')}/" for path in strings(table(files.pyproject, "build-system").get("backend-path"))
    )
    pending = ["setup.py", "build.py", "hatch_build.py", "pdm_build.py"]
    pending += [path for path in files.named(".py") if path.startswith(backend) or ("/" in backend and "/" not in path)]
    found: dict[str, ast.Module] = {}
    while pending:
        if (path := pending.pop(0)) not in found and files.has(path):
            found[path] = parse(files, path, strict=path == "setup.py")
            modules = [name.replace(".", "/") for name in imports(found[path])]
            pending += [module + ending for module in modules for ending in (".py", "/__init__.py")]
    return found


def setup_arguments(tree: ast.Module) -> dict[str, Any]:
    """The arguments of setup(), as far as they are literals, names of literals or sums of those."""
    nodes = list(ast.walk(tree))
    assigned = {ast.unparse(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)}

    def value(node: ast.expr | None, seen: tuple[str, ...] = ()) -> Any:
        match node:
            case ast.Constant():
                return node.value
            case ast.Name(id=name) if name not in seen:
                return value(assigned.get(name), (*seen, name))
            case ast.List() | ast.Tuple():
                return [value(item, seen) for item in node.elts]
            case ast.Dict():
                pairs = zip(node.keys, node.values, strict=True)
                return {name: value(item, seen) for key, item in pairs if isinstance(name := value(key, seen), str)}
            case ast.Call(func=ast.Name(id="dict")):
                return {keyword.arg: value(keyword.value, seen) for keyword in node.keywords if keyword.arg}
            case ast.BinOp(op=ast.Add()):
                with suppress(TypeError):
                    return value(node.left, seen) + value(node.right, seen)
        return None

    arguments: dict[str, Any] = {}
    for node in nodes:
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup"):
            for keyword in node.keywords:
                arguments |= {keyword.arg: value(keyword.value)} if keyword.arg else table(value(keyword.value))
    return arguments
