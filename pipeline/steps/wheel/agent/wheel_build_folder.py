"""Decides what is left of the backend's build folder before a build, so that the wheel equals a clean one.

The folder is reused only if each file that changed is a recorded input of a compiler, or a Python file that the build
does not run. Even then CMake and Meson lose their cached settings, since they may have read any file to compute them.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import shutil
import struct
import sys
from pathlib import Path
from typing import Any, Iterable, Iterator

_NINJA_DEPS_HEADER = b"# ninjadeps\n\4\0\0\0"
_BUILD_TREE_MARKS = {"CMakeCache.txt", "CMakeFiles", "build.ninja"}


class BuildFolder:
    def __init__(self, folder: Path, inputs: Iterable[str], skipped: Iterable[str]) -> None:
        """`inputs` are the folders that the build reads, and `skipped` those in them that hold its own output."""
        self._folder, self._record = folder, folder / "inputs.json"
        self._inputs, self._skipped = list(map(os.path.realpath, inputs)), set(map(os.path.realpath, skipped))

    @contextlib.contextmanager
    def prepared(self, environment: str) -> Iterator[None]:
        """Build inside this block. `environment` stands for all that the build depends on, apart from files."""
        last: dict[str, Any] = {"environment": None, "files": {}, "imported": []}
        with contextlib.suppress(OSError, ValueError):
            last = json.loads(self._record.read_text())
        files = {path: _describe(path, last["files"].get(path)) for path in self._walk() if "/__pycache__/" not in path}
        imported = set(last["imported"])
        if last["environment"] != environment:
            shutil.rmtree(self._folder, ignore_errors=True)
        elif reason := self._reason_to_start_clean(last["files"], files, imported):
            print(f"building from a clean folder: {reason}", flush=True)
            self._empty(last["files"], files)
        else:
            self._drop_what_no_tool_checks()
        self._folder.mkdir(exist_ok=True)
        self._record.unlink(missing_ok=True)
        try:
            yield
        finally:
            imported |= files.keys() & set(self._imported())
            self._record.write_text(json.dumps({"environment": environment, "files": files, "imported": [*imported]}))

    def _walk(self) -> Iterator[str]:
        for top in self._inputs:
            for folder, folders, names in os.walk(top):
                links = [name for name in folders if os.path.islink(f"{folder}/{name}")]
                folders[:] = [name for name in folders if name != ".git" and f"{folder}/{name}" not in self._skipped]
                yield from (f"{folder}/{name}" for name in names + links)

    def _imported(self) -> Iterator[str]:
        """The modules of this process, and those of which another process left bytecode."""
        for module in list(sys.modules.values()):
            if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str):
                yield os.path.realpath(file)
        for path in self._walk():
            if found := re.fullmatch(r"(.*)/__pycache__/([^.]+)\..*pyc", path):
                yield f"{found[1]}/{found[2]}.py"

    def _reason_to_start_clean(self, before: dict[str, Any], now: dict[str, Any], imported: set[str]) -> str | None:
        changed = _changed(before, now)
        trees, nested = _build_trees(self._folder)
        cargo_inputs, build_scripts = _cargo_inputs(self._folder / "cargo")
        if not (trees or (self._folder / "cargo").exists()):  # Then nothing is kept anyway.
            return None
        # CMake builds an ExternalProject once, whatever that project's own build tool has recorded.
        tracked = cargo_inputs.union(*map(_compiler_inputs, trees)).difference(*map(_compiler_inputs, nested))
        rules = [file for tree in trees + nested for name in ("build.ninja", "build.make") for file in tree.rglob(name)]
        commands = b"".join(file.read_bytes() for file in [*rules, *build_scripts] if file.is_file())
        last_build = self._record.stat().st_mtime_ns
        for path in changed:
            name = os.path.basename(path)
            if path not in before or path not in now:
                return f"{os.path.relpath(path)} was {'added' if path in now else 'removed'}"
            if name.endswith((".py", ".pyi")):
                named = re.search(rb"(?<![\w.-])%s\b" % re.escape(os.fsencode(name)), commands)
                safe = not (name == "setup.py" or path in imported or named)
            else:  # Build tools go by the time, which `cp -p` or tar can set back.
                safe = path in tracked and os.lstat(path).st_mtime_ns >= last_build
            if not safe:
                return f"{os.path.relpath(path)} changed, and the build tool may not notice"
        return None

    def _empty(self, before: dict[str, Any], now: dict[str, Any]) -> None:
        """Crates from a registry stay: they never change, and ccache could not bring them back."""
        keep_crates = not any("/.cargo/" in path for path in _changed(before, now))
        for child in self._folder.iterdir():
            if child.is_dir() and not (child.name == "cargo" and keep_crates):
                shutil.rmtree(child)
        manifests = [Path(path) for path in now if path.endswith("/Cargo.toml") and os.path.isfile(path)]
        own = {name for file in manifests for name in re.findall(rb"""name\s*=\s*["']([\w-]+)""", file.read_bytes())}
        for fingerprint in list(self._folder.glob("cargo/**/.fingerprint/*")):
            if os.fsencode(fingerprint.name.rpartition("-")[0]) in own:
                shutil.rmtree(fingerprint)
                shutil.rmtree(fingerprint.parent.with_name("build") / fingerprint.name, ignore_errors=True)

    def _drop_what_no_tool_checks(self) -> None:
        trees, _ = _build_trees(self._folder)
        for tree in trees:
            (tree / "CMakeCache.txt").unlink(missing_ok=True)
            (tree / "meson-private/coredata.dat").unlink(missing_ok=True)
        # setuptools does not compile a static library's object again when a header changes.
        setuptools = self._folder / "setuptools"
        if not any(setuptools in (tree, *tree.parents) for tree in trees):
            shutil.rmtree(setuptools, ignore_errors=True)
        recorded = {path for tree in trees for path in _ninja_paths(tree)}
        for file in list(setuptools.rglob("*.o")):
            if "CMakeFiles" not in file.parts and os.path.realpath(file) not in recorded:
                file.unlink()


def _describe(path: str, last: list[Any] | None) -> list[Any]:
    """The file's stamp, and its content as a hash. It is read only if the stamp is new."""
    status = os.lstat(path)
    stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
    if last and last[0] == stamp:
        return last
    digest = hashlib.sha256(b"%d" % status.st_mode)
    if os.path.islink(path):
        digest.update(os.fsencode(os.readlink(path)))
    elif os.path.isfile(path):
        with open(path, "rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    return [stamp, digest.hexdigest()]


def _changed(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    common = before.keys() & now.keys()
    return sorted(before.keys() ^ now.keys()) + sorted(path for path in common if before[path][1] != now[path][1])


def _build_trees(top: Path) -> tuple[list[Path], list[Path]]:
    """The folders in which CMake, Meson or Ninja builds, and the separate CMake builds inside those."""
    trees: list[Path] = []
    nested = []
    for name, folders, files in os.walk(top):
        folder = Path(name)
        if folder == top / "cargo":
            folders.clear()
        elif not any(tree in folder.parents for tree in trees):
            trees += [folder] if _BUILD_TREE_MARKS.intersection(files + folders) else []
        elif "CMakeCache.txt" in files:
            nested.append(folder)
    return trees, nested


def _compiler_inputs(tree: Path) -> set[str]:
    """Ninja keeps them in its log, and CMake's makefiles in a file beside each object."""
    return _ninja_paths(tree).union(*(_prerequisites(file, tree) for file in tree.rglob("*.o.d")))


def _ninja_paths(tree: Path) -> set[str]:
    """The objects and their inputs. Not `ninja -t deps`: that deletes a log which another version of Ninja wrote."""
    log = tree / ".ninja_deps"
    data = log.read_bytes() if log.exists() else b""
    paths, offset = set(), len(_NINJA_DEPS_HEADER)
    while data.startswith(_NINJA_DEPS_HEADER) and offset + 4 <= len(data):
        (head,) = struct.unpack_from("=I", data, offset)
        is_path, size = not head >> 31, head & 0x7FFFFFFF
        if is_path:  # Padded with zeros, and followed by a checksum of four bytes.
            paths.add(os.path.realpath(tree / os.fsdecode(data[offset + 4 : offset + size].rstrip(b"\0"))))
        offset += 4 + size
    return paths


def _prerequisite_names(depfile: Path) -> list[str]:
    first_rule = os.fsdecode(depfile.read_bytes()).replace("\\\n", " ").partition("\n")[0]
    return [word.replace("\\ ", " ") for word in re.findall(r"(?:\\ |\S)+", first_rule.partition(": ")[2])]


def _prerequisites(depfile: Path, start: Path) -> set[str]:
    return {os.path.realpath(start / name) for name in _prerequisite_names(depfile)}


def _cargo_inputs(target: Path) -> tuple[set[str], list[Path]]:
    """What Cargo watches, and the sources of build scripts. Those are apart, as a script's old output would stay."""
    watched: set[str] = set()
    scripts: list[str] = []
    for profile in (fingerprints.parent for fingerprints in target.glob("**/.fingerprint")):
        watched = watched.union(*(_prerequisites(file, profile) for file in profile.glob("*.d")))
        for file in profile.glob("build/*/build_script_*.d"):  # Relative to a workspace that it does not name.
            scripts += [os.path.join("/", os.path.normpath(name)) for name in _prerequisite_names(file)]
    script_sources = {path for path in watched if path.endswith(tuple(scripts))}
    return watched - script_sources, list(map(Path, script_sources))
