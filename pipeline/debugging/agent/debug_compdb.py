"""Gathers how a build compiled each file, and copies the image's headers to where the host can read them.

Usage: debug_compdb.py CALLS HEADERS ANSWER [--copy]. CALLS has the notes of debug_compilers.py.
"""

from __future__ import annotations

import functools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Iterator

if TYPE_CHECKING:
    from . import debug_toolchain
    from .debug_flags import Call
else:  # This file runs as a script.
    import debug_toolchain
    from debug_flags import Call

ROOT = os.path.realpath(os.environ["PIPELINE_ROOT"])
_NO_HEADER = re.compile(r".*\.(so(\.\d+)*|a|o|pyc?)")
_TRIAL_FOLDERS = {"CMakeFiles", "meson-private"}
"""Where those tools try the compiler out. Their own lists have any real source that lies there."""
_FROM_GCC = {"omp.h": "#define __malloc__(...) __malloc__\n", "quadmath.h": ""}
"""Those of gcc's own headers that clangd lacks, each with what clang needs before it."""
_FOR_CLANG_CUDA = ("curand_mtgp32_kernel.h", "texture_fetch_functions.h")
"""clang includes these in every CUDA file, and a toolkit need not have them."""


def noted_calls(folder: Path) -> Iterator[Call]:
    """Oldest first."""
    for note in sorted(folder.iterdir(), key=lambda file: file.stat().st_mtime_ns):
        directory, *argv = os.fsdecode(note.read_bytes()).split("\0")[:-1] or [""]
        call = Call(directory, argv) if argv else None
        if call and any(_TRIAL_FOLDERS.isdisjoint(f"{directory}/{file}".split("/")) for file in call.sources):
            yield call
        else:
            note.unlink()


def calls_of_cmake_and_meson() -> Iterator[Call]:
    """Their own lists also have the files that a failed build did not reach, and compilers that are not on PATH."""
    for top in ("build", "src", "sources"):
        for folder, folders, files in os.walk(os.path.join(ROOT, top)):
            folders[:] = [name for name in folders if name != ".git"]
            if "compile_commands.json" in files and ("CMakeCache.txt" in files or "meson-info" in folders):
                for entry in json.loads(Path(folder, "compile_commands.json").read_bytes()):
                    yield Call(entry["directory"], entry.get("arguments") or shlex.split(entry["command"]))


class Headers:
    def __init__(self, folder: str, copies: bool) -> None:
        self._folder, self._copies = folder, copies
        self.readable = functools.lru_cache(maxsize=None)(self._readable)

    def _readable(self, path: str) -> str:
        """The path itself if the host has it too, or else that of a copy."""
        path = os.path.realpath(path)
        if not self._copies or f"{path}/".startswith(f"{ROOT}/"):
            return path
        self._copy(path, self._folder + path, ())
        return self._folder + path

    def _copy(self, source: str, target: str, above: tuple[str, ...]) -> None:
        """Links are followed, since they would lead into the host's own folders."""
        if os.path.isdir(source):
            if (real := os.path.realpath(source)) not in above and os.access(source, os.R_OK | os.X_OK):
                os.makedirs(target, exist_ok=True)
                for name in os.listdir(source):
                    if not _NO_HEADER.fullmatch(name) or os.path.isdir(f"{source}/{name}"):
                        self._copy(f"{source}/{name}", f"{target}/{name}", (*above, real))
        elif os.path.isfile(source) and os.access(source, os.R_OK) and not _is_copied(source, target):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            shutil.copyfile(source, target)

    def from_gcc(self, builtin: str) -> str:
        folder = Path(self._folder + builtin + "-for-clangd")
        if not folder.exists():
            folder.mkdir(parents=True)
            for name, before in _FROM_GCC.items():
                if Path(builtin, name).exists():
                    (folder / name).write_bytes(before.encode() + Path(builtin, name).read_bytes())
        return str(folder)

    def cuda_toolkit(self, include: str) -> str:
        """A folder that clang takes for a toolkit. It reads the version from include/cuda.h."""
        folder = Path(self._folder + include + "-for-clangd")
        if not (folder / "include").is_symlink():
            for name in ("bin", "lib64", "nvvm/libdevice", "missing"):
                (folder / name).mkdir(parents=True, exist_ok=True)
            for name in _FOR_CLANG_CUDA:
                (folder / "missing" / name).touch()
            (folder / "include").symlink_to(os.path.relpath(self.readable(include), folder))
        return str(folder)


def _is_copied(source: str, target: str) -> bool:
    return os.path.exists(target) and os.path.getsize(target) == os.path.getsize(source)


def entry(file: str, call: Call, headers: Headers) -> dict[str, object]:
    language = call.sources[file]
    toolchain = debug_toolchain.of(call.host_compiler, "c" if language == "c" else "c++", tuple(call.toolchain))
    own = {*toolchain.library, *toolchain.system, toolchain.builtin}  # The compiler ignores an -I that names these.
    paths = [(flag, path) for flag, path in call.paths if os.path.exists(path) and os.path.realpath(path) not in own]
    cuda = debug_toolchain.cuda_folders(call.compiler) if call.is_nvcc else []
    paths += [("-isystem", folder) for folder in (*cuda, *toolchain.library)]
    paths += [("-idirafter", folder) for folder in toolchain.system]
    paths = [(flag, headers.readable(path)) for flag, path in paths]
    paths += [("-idirafter", headers.from_gcc(toolchain.builtin))]
    flags = [f"--target={toolchain.target}", f"-x{language}", "-nostdlibinc", "-Wno-unknown-warning-option"]
    flags += [] if any(flag.startswith(("-std=", "-ansi")) for flag in call.flags) else [f"-std={toolchain.standard}"]
    if language == "cuda" and cuda:
        toolkit = headers.cuda_toolkit(cuda[0])
        flags += ["--cuda-host-only", "-nocudalib", "--no-cuda-version-check", "-Wno-unknown-cuda-version"]
        paths += [("--cuda-path=", toolkit), ("-idirafter", f"{toolkit}/missing")]
    driver = "clang" if language == "c" else "clang++"
    return {"file": headers.readable(file), "arguments": [driver, *flags, *call.flags], "paths": paths}


def main(calls: str, headers: str, answer: str, *options: str) -> None:
    copies = Headers(headers, "--copy" in options)
    found = {file: call for call in (*noted_calls(Path(calls)), *calls_of_cmake_and_meson()) for file in call.sources}
    entries = []
    for file, call in sorted(found.items()):
        if os.path.isfile(file):  # It may have been a temporary one.
            try:
                entries.append(entry(file, call, copies))
            except (subprocess.CalledProcessError, FileNotFoundError):
                print(f"warning: {file} is left out, because {call.compiler} did not say where its headers are")
    Path(answer).write_bytes(json.dumps(entries, ensure_ascii=False).encode(errors="replace"))


if __name__ == "__main__":
    main(*sys.argv[1:])
