"""The project's files, and its TOML and INI files as data."""

import configparser
import re
import stat
import tomllib
from collections.abc import Collection
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from pipeline.common.errors import ConfigError
from pipeline.model.project import errors_in_file
from pipeline.sources.snapshot import ignored, is_venv_or_cache
from pipeline.storage.files import read_text, walk

TEST_FOLDERS = ("tests", "test", "testing", "unittests", "unit_tests")
DOC_FOLDERS = ("docs", "doc")
EXAMPLE_FOLDERS = ("examples", "example", "samples", "demo", "demos", "benchmarks", "benchmark", "bench")
NOT_BUILT = (*TEST_FOLDERS, *DOC_FOLDERS, *EXAMPLE_FOLDERS)
VENDOR_FOLDERS = (
    *("third_party", "third-party", "thirdparty", "3rdparty", "extern", "external"),
    *("vendor", "vendored", "_vendor", "deps", "subprojects", "node_modules"),
)
_LARGEST_SOURCE = 4 << 20


class Files:
    """The files below a folder, by their relative paths."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def paths(self) -> list[str]:
        """Without build output, hidden folders, virtual environments and what git ignores."""

        def skip(path: str) -> bool:
            hidden = PurePosixPath(path).name.startswith(".") and (self.root / path).is_dir()
            return hidden or path in ("build", "dist") or is_venv_or_cache(self.root, path)

        found = [path for path, status in walk(self.root, skip) if not stat.S_ISDIR(status.st_mode)]
        return sorted(set(found) - ignored(self.root, found))

    def named(self, *endings: str, outside: Collection[str] = ()) -> list[str]:
        return [path for path in self.paths if path.endswith(endings) and not is_within(path, outside)]

    def has(self, path: str) -> bool:
        return (self.root / path).is_file()

    @cached_property
    def submodules(self) -> list[str]:
        listed = ((path, self.source(path).decode(errors="replace")) for path in self.named(".gitmodules"))
        folders = ((path, re.findall(r"(?m)^\s*path\s*=\s*(.*\S)", text)) for path, text in listed)
        return [path.removesuffix(".gitmodules") + folder for path, found in folders for folder in found]

    def source(self, path: str) -> bytes:
        """A file to search through, in whatever encoding it has. Nothing for a broken link or a huge file."""
        file = self.root / path
        return file.read_bytes() if file.is_file() and file.stat().st_size <= _LARGEST_SOURCE else b""

    def toml(self, path: str) -> dict[str, Any]:
        with errors_in_file(self.root / path):
            return tomllib.loads(read_text(self.root / path)) if self.has(path) else {}

    def ini(self, path: str) -> dict[str, dict[str, str]]:
        parser = configparser.RawConfigParser(strict=False, allow_no_value=True)
        try:
            parser.read_string(read_text(self.root / path) if self.has(path) else "", path)
        except configparser.Error as error:
            raise ConfigError(f"{self.root / path}: {error}") from None
        return {name: {key: value or "" for key, value in parser.items(name)} for name in parser.sections()}

    @cached_property
    def pyproject(self) -> dict[str, Any]:
        return self.toml("pyproject.toml")

    @cached_property
    def setup_cfg(self) -> dict[str, dict[str, str]]:
        return self.ini("setup.cfg")


def is_within(path: str, folders: Collection[str]) -> bool:
    """Whether any folder on the way to the file has one of these names."""
    return any(part.lower() in folders for part in path.split("/")[:-1])


def table(data: object, *keys: str) -> dict[str, Any]:
    """A nested table, or an empty one."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def strings(value: object) -> list[str]:
    """The strings of a list, or the lines of a text."""
    lines = value.splitlines() if isinstance(value, str) else value if isinstance(value, list | tuple) else ()
    return [line.strip() for line in lines if isinstance(line, str) and line.strip()]


def package_folder(project: Files) -> str:
    """The folder that holds the package's pyproject.toml or setup.py, or "" for the project's own."""

    def is_package(files: Files) -> bool:
        return files.has("setup.py") or bool(files.pyproject.keys() & {"project", "build-system"})

    if is_package(project):
        return ""
    candidates = project.named("/pyproject.toml", "/setup.py", outside=(*NOT_BUILT, *VENDOR_FOLDERS))
    folders = sorted({path.rpartition("/")[0] for path in candidates if path.count("/") <= 2})
    folders = [folder for folder in folders if is_package(Files(project.root / folder))]
    if len(folders) == 1:
        return folders[0]
    if project.has("pyproject.toml"):
        return ""
    advice = f". These folders have one: {', '.join(folders)}. Run `pipeline init` in one of them" if folders else ""
    raise ConfigError(f"{project.root} has neither a pyproject.toml nor a setup.py{advice}")
