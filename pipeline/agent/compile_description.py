"""Describes a compiler command for the build's log: what it read and made.

Files are named by hashes, so that a library in a wheel can be traced to its compiles however it was copied on the way.
"""

from __future__ import annotations

import hashlib
import os
import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress

LOG = "scratch/build-log.jsonl"
"""Below the workspace. Each line is a `Compile`, a `FailedCompile` or a `Switch` of model/build_record.py."""
STATIC_LIBRARY = b"!<arch>\n"
ASKS_THE_SYSTEM = (b"getauxval", b"__cpu_model", b"cpuinfo", b"cpu_capability", b"__x86_get_cpu", b"_rtld_global_ro")
"""Symbols by which code learns what the processor has, without the CPUID instruction (0F A2)."""
SOURCES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".cppm", ".cu", ".mu", ".hip", ".s", ".f", ".f90", ".f95", ".rs")
ONLY_PREPROCESSES = {"-E", "-M", "-MM", "--preprocess"}
_PROCESSOR_FLAG = r"(?<![^\s,='\"])(-m(?!axrregcount|llvm)[\w.=+-]+|-xHost)|(target-(?:cpu|feature)=\S+)"


def _code(data: bytes) -> list[bytes]:
    """An ELF file's code and constants, which strip and patchelf leave alone. Nothing for any other file."""
    with suppress(struct.error, IndexError):
        magic, table, count, names_index = struct.unpack_from("<6s34xQ12xHH", data)
        headers = data[table : table + 64 * count] if magic == b"\x7fELF\2\1" else b""
        sections = list(struct.iter_unpack("<I20xQQ24x", headers))
        names = sections[names_index][1]
        return [
            data[start : start + size]
            for wanted in (b".text", b".rodata")
            for name, start, size in sections
            if size and data[names + name : names + name + len(wanted)] == wanted
        ]
    return []


def code_digest(data: bytes) -> str:
    digest = hashlib.sha256()
    for part in _code(data) or [data]:
        digest.update(part)
    return digest.hexdigest()[:32]


def _may_test_processor(data: bytes) -> bool:
    """False only if it surely does not. An object file for link-time optimisation has no code to look at."""
    code = _code(data)
    return not code or any(b"\x0f\xa2" in part for part in code) or any(name in data for name in ASKS_THE_SYSTEM)


def member_digests(library: bytes) -> list[str]:
    """Those of the object files in a static library."""
    found, at = [], len(STATIC_LIBRARY)
    while at + 60 <= len(library) and library[at + 48 : at + 58].strip().isdigit():
        name, size = library[at : at + 16].rstrip(), int(library[at + 48 : at + 58])
        if name not in (b"/", b"//", b"/SYM64/"):  # Its tables of symbols and of long names.
            found.append(code_digest(library[at + 60 : at + 60 + size]))
        at += 60 + size + size % 2
    return found


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def append(path: str, data: bytes) -> None:
    """In one write, since compiles run in parallel."""
    with open(path, "ab", buffering=0) as file:
        file.write(data)


def expanded(arguments: list[str]) -> Iterator[str]:
    """With the words of each response file in its place."""
    for before, word in zip(["", *arguments], arguments):
        file = word if before in ("--options-file", "-optf") else word[1:] if word.startswith("@") else ""
        if file and os.path.isfile(file):
            import shlex

            yield from expanded(shlex.split(os.fsdecode(read(file))))
        else:
            yield word


def _values(arguments: list[str], option: str) -> list[str]:
    """What follows the option, in the same word or in the next."""
    pairs = zip(arguments, [*arguments[1:], ""])
    return [word[len(option) :].lstrip("=") or following for word, following in pairs if word.startswith(option)]


def _outputs(arguments: list[str], sources: list[str]) -> list[str]:
    folders, crates = _values(arguments, "--out-dir"), _values(arguments, "--crate-name")
    if folders and crates:  # rustc
        made = re.compile(rf"(lib)?{re.escape(crates[0])}(-\w+)?(\.so|\.a)?")
        return [os.path.join(folders[0], name) for name in os.listdir(folders[0]) if made.fullmatch(name)]
    named = [*_values(arguments, "-o"), *_values(arguments, "--output-file")]
    objects = [os.path.splitext(os.path.basename(source))[0] + ".o" for source in sources]
    return list(filter(os.path.isfile, named or (objects if "-c" in arguments else ["a.out"] if sources else [])))


def _static_libraries(arguments: list[str]) -> Iterator[str]:
    """Those that `-l` finds in the command's own `-L` folders."""
    for name in _values(arguments, "-l"):
        files = [name[1:]] if name.startswith(":") else [f"lib{name}.so", f"lib{name}.a"]
        paths = (os.path.join(folder, file) for folder in _values(arguments, "-L") for file in files)
        if (path := next(filter(os.path.isfile, paths), "")).endswith(".a"):
            yield path


def _instruction_sets(tool: str, flags: list[str], scratch: str) -> list[str]:
    """What the flags switch on beyond the compiler's default. The compiler is asked once for each set of flags."""
    note = f"{scratch}/instruction-sets-{code_digest(os.fsencode(' '.join([tool, *flags])))}"
    if not os.path.exists(note):
        import subprocess

        if os.path.basename(tool) == "rustc":
            command, pattern, flags = [tool, "--print=cfg"], r'target_feature="(.*)"', [f"-C{f}" for f in flags]
        else:
            command = [tool if "clang" in tool else "cc", "-dM", "-E", "-xc", os.devnull]
            pattern = r"#define __([A-Z0-9_]+(?=__ )|ARM_FEATURE_\w+)(?:__)? 1\n"
        env = {**os.environ, "CCACHE_DISABLE": "1"}
        printed = [subprocess.run(command + more, capture_output=True, text=True, env=env) for more in (flags, [])]
        with_flags, default = ({*re.findall(pattern, each.stdout)} for each in printed)
        with open(f"{note}.{os.getpid()}", "w") as file:
            file.write(" ".join(sorted(name.upper().replace(".", "_") for name in with_flags - default)))
        os.replace(file.name, note)
    return read(note).decode().split()


def describe(command: list[str], root: str, cost: Mapping[str, object]) -> dict[str, object] | None:
    """None for a command that made nothing, such as `cc --version`."""
    tool, *arguments = expanded(command[1:] if os.path.basename(command[0]) in ("ccache", "sccache") else command)
    words = [part for word in arguments for part in (word.split(",") if word.startswith("-Wl,") else [word])]
    files = [word for word in dict.fromkeys(words) if not word.startswith("-") and os.path.isfile(word)]
    sources = [file for file in files if file.lower().endswith(SOURCES)]
    if ONLY_PREPROCESSES & {*arguments} or not (outputs := _outputs(arguments, sources)):
        return None
    made, objects, libraries = {path: read(path) for path in outputs}, {}, {}
    for path in [*files, *_static_libraries(words)]:
        if path not in outputs and path.endswith((".o", ".obj", ".lo", ".a")):
            if (data := read(path)).startswith(STATIC_LIBRARY):
                libraries[path] = member_digests(data)
            else:
                objects[path] = code_digest(data)
    found = re.findall(_PROCESSOR_FLAG, " ".join(word for word in arguments if not word.startswith(("-D", "-I"))))
    processor_flags = ["".join(groups) for groups in found] if sources else []
    inputs = {*sources, *objects}

    def named(path: str) -> str:
        path = os.path.realpath(path)
        return os.path.relpath(path, root) if path.startswith(f"{root}/") else path

    return {
        "type": "Compile",
        "tool": os.path.basename(tool),
        "folder": named("."),
        "sources": [named(path) for path in sources],
        "flags": [word.replace(root, "/pipeline") for word in arguments if word not in inputs],
        "processor_flags": processor_flags,
        "instruction_sets": _instruction_sets(tool, processor_flags, f"{root}/scratch") if processor_flags else [],
        "flag_variables": [name for name in ("CFLAGS", "CXXFLAGS") if name in os.environ and "-c" not in arguments],
        "objects": list(objects.values()),
        "static_libraries": {named(path): members for path, members in libraries.items()},
        "outputs": {named(path): code_digest(data) for path, data in made.items()},
        "may_test_processor": bool(sources) and any(map(_may_test_processor, made.values())),
        **cost,
    }


def describe_failure(command: list[str]) -> dict[str, object]:
    arguments = list(expanded(command[1:]))
    sources = [word for word in arguments if word.lower().endswith(SOURCES) and not word.startswith("-")]
    return {"type": "FailedCompile", "sources": sources, "outputs": _values(arguments, "-o")}
