"""Which files the build step can do without, so that editing them does not rebuild."""

import ast
import os
import re
from collections.abc import Iterator

from pipeline.scaffold.files import DOC_FOLDERS, TEST_FOLDERS, Files, table
from pipeline.scaffold.package import Package

_BUILD_FILES = ("CMakeLists.txt", ".cmake", "meson.build", "Cargo.toml", "build.rs", "Makefile.am", "configure.ac")
_BACKEND_TABLES = ("setuptools", "scikit-build", "meson-python", "maturin")
_SELECTIVE_BACKENDS = ("setuptools", "scikit_build_core", "mesonpy", "maturin")
"""They pack only what their settings name. Others, such as hatchling, can take a file from any folder."""
_SEARCHES_EVERYWHERE = re.compile(
    r"""GLOB_RECURSE\s[^)]*[\s"](\$\{\w*SOURCE_DIR\}/|\./)?[^\s/")]*\*[^\s/")]*[\s")]|(^|')(\./)?\*\*/""", re.MULTILINE
)
"""A recursive glob that starts at the top, in CMake or in Python."""
_NOT_READ_BY_A_BUILD = re.compile(r"exclude|sdist|envs|dependencies|require|urls?$|test_suite|description$|keywords")


def unused_folders(project: Files, package: Package, also_read: list[str]) -> list[str]:
    """The folders of tests and docs that no build file names, and that the wheel cannot ship.

    `also_read` are other texts that may name one: included headers, and commands that run before the build.
    """
    prefix = "" if project is package.files else f"{package.files.root.relative_to(project.root)}/"
    texts = "\n".join([*also_read, *_build_texts(project, package)])
    if package.backend not in _SELECTIVE_BACKENDS or _SEARCHES_EVERYWHERE.search(texts):
        return []
    unused = []
    for name in (*TEST_FOLDERS, *DOC_FOLDERS):
        if not re.search(rf"(?<![\w-]){name}(?![\w-])", texts):
            folders = [path for path in dict.fromkeys([name, prefix + name]) if (project.root / path).is_dir()]
            unused += [path for path in folders if not _may_be_shipped(project, package, path)]
    return unused


def _build_texts(project: Files, package: Package) -> Iterator[str]:
    yield from map(_code, package.scripts.values())
    pyproject = package.files.pyproject
    for data in (table(pyproject, "project"), *(table(pyproject, "tool", name) for name in _BACKEND_TABLES)):
        yield from _values(data)
    yield from _values({name: keys for name, keys in package.files.setup_cfg.items() if re.match("metadata|opt", name)})
    for path in project.named(*_BUILD_FILES, outside=(*TEST_FOLDERS, *DOC_FOLDERS)):
        yield re.sub(r"#.*", "", project.source(path).decode(errors="replace"))
    yield from (os.readlink(project.root / path) for path in project.paths if (project.root / path).is_symlink())


def _code(tree: ast.Module) -> str:
    """The script without its comments, addresses, and the arguments that name what is not built."""
    return re.sub(r"\w*(exclude|require|test_suite)\w*=([\[(][^])]*|'[^']*')|\w+://\S+", "", ast.unparse(tree))


def _values(data: object) -> Iterator[str]:
    if isinstance(data, dict):
        for name, value in data.items():
            if not _NOT_READ_BY_A_BUILD.search(name) or name == "long_description":
                yield from _values(value)
    elif isinstance(data, list):
        for item in data:
            yield from _values(item)
    elif isinstance(data, str):
        yield data


def _may_be_shipped(project: Files, package: Package, folder: str) -> bool:
    """setuptools' search for packages takes such a folder too, unless it is told where to look or what to skip."""
    name = folder.rpartition("/")[2]
    code = "\n".join(map(ast.unparse, package.scripts.values()))
    searches = re.findall(r"find_(?:namespace_)?packages\([^)]*", code)
    if "find" in (packages := table(package.files.pyproject, "tool", "setuptools", "packages")):
        searches.append(f"namespace {packages['find']}")
    if (directive := table(package.files.setup_cfg, "options").get("packages", "")).strip().startswith("find"):
        searches.append(f"{directive} {table(package.files.setup_cfg, 'options.packages.find')}")
    return any(
        ("namespace" in search or project.has(f"{folder}/__init__.py"))
        and not re.search(rf"include|'(src|lib|python)/?'|exclude.*{name}", search)
        for search in searches
    )
