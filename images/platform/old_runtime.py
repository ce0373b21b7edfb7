"""old_runtime.py PLATFORM TOOL_PREFIX FOLDER: lets a new compiler link for an old system's libstdc++ and libgcc_s.

For each of the two, FOLDER gets a linker script that names
- a stub of the shared library, with only the symbol versions that auditwheel allows on PLATFORM, and
- a static library with everything newer.

The toolset compilers of the manylinux images work in the same way. Linking all of libstdc++ statically would not do:
a second copy of its locales and streams crashes a process that has the shared one too, as PyTorch does.
"""

from __future__ import annotations

import json
import platform
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import auditwheel
from elftools.elf.elffile import ELFFile

PLATFORM, TOOL_PREFIX, FOLDER = sys.argv[1], sys.argv[2], Path(sys.argv[3])
GLOBAL, HIDDEN = 1, 2


class Symbol(NamedTuple):
    version: str
    kind: str
    size: int


def tool(name: str, *arguments: object, cwd: Path | None = None) -> str:
    return subprocess.check_output([TOOL_PREFIX + name, *map(str, arguments)], text=True, cwd=cwd).strip()


def allowed_versions() -> list[str]:
    """Within one family, such as GLIBCXX, the oldest comes first."""
    policies = json.loads((Path(auditwheel.__file__).parent / "policy/manylinux-policy.json").read_text())
    families = next(policy for policy in policies if policy["name"] == PLATFORM)["symbol_versions"][platform.machine()]
    return [f"{family}_{number}" for family, numbers in families.items() for number in numbers]


def old_symbols(library: str) -> dict[str, Symbol]:
    """What the old system's copy of the library exports: each symbol in the newest version that it has there."""
    allowed, found = allowed_versions(), []
    for line in tool("readelf", "--wide", "--dyn-syms", tool("gcc", f"-print-file-name={library}")).splitlines():
        fields = line.split()
        if len(fields) >= 8 and "@" in fields[-1] and fields[-2].isdigit():
            name, _, version = fields[-1].replace("@@", "@").partition("@")
            is_default = "@@" in fields[-1]
            found.append((name, is_default, Symbol(version, fields[3], int(fields[2], 0))))
    # A symbol with no default version is kept only for old programs, and nothing new may link to it.
    linkable = {name for name, is_default, _ in found if is_default}
    old = [(name, symbol) for name, _, symbol in found if name in linkable and symbol.version in allowed]
    return dict(sorted(old, key=lambda item: allowed.index(item[1].version)))


def write_stub(library: str, symbols: dict[str, Symbol], scratch: Path) -> Path:
    sections = {"FUNC": ".text", "IFUNC": ".text", "OBJECT": ".data", "TLS": '.section .tbss,"awT",%nobits'}
    types = {"FUNC": "function", "IFUNC": "function", "OBJECT": "object", "TLS": "tls_object"}
    assembly, versions = [], {}
    for name, (version, kind, size) in symbols.items():
        size = 4 if types[kind] == "function" else size  # A program copies an object, so its size must be right.
        assembly += [sections[kind], ".balign 32", f".globl {name}", f".type {name},%{types[kind]}"]
        assembly += [f".size {name},{size}", f"{name}: .zero {size}"]
        versions.setdefault(version, []).append(name)
    (scratch / "stub.s").write_text("\n".join([*assembly, '.section .note.GNU-stack,"",%progbits', ""]))
    (scratch / "map").write_text("".join(f"{v} {{ {'; '.join(names)}; }};\n" for v, names in versions.items()))
    flags = ["-shared", "-nostdlib", f"-Wl,-soname,{library},--version-script,map"]
    tool("gcc", *flags, "stub.s", "-o", stub := FOLDER / f"{library}.stub", cwd=scratch)
    return stub


def leave_to_shared_library(member: Path, shared: dict[str, Symbol]) -> None:
    """Makes the object file import what the shared library has, and hides the rest from other libraries.

    Otherwise one new function would bring its neighbours along, and with them private copies of global state.
    """
    data = bytearray(member.read_bytes())
    with member.open("rb") as file:
        table = ELFFile(file).get_section_by_name(".symtab")
        for index, symbol in enumerate(table.iter_symbols() if table else ()):
            if symbol["st_info"]["bind"] != "STB_LOCAL" and symbol["st_shndx"] != "SHN_UNDEF":
                info = table["sh_offset"] + index * table["sh_entsize"] + 4  # Elf64_Sym, after st_name.
                if symbol.name in shared:
                    struct.pack_into("=BBHQQ", data, info, GLOBAL << 4 | data[info] & 0xF, 0, 0, 0, 0)
                else:
                    data[info + 1] = HIDDEN
    member.write_bytes(data)


def write_newer_parts(shared: dict[str, Symbol], scratch: Path) -> Path:
    whole, members = tool("gcc", "-print-file-name=libstdc++.a"), []
    names = tool("ar", "t", whole).split()
    for index, name in enumerate(names):  # Two members may have one name.
        tool("ar", "xN", names[: index + 1].count(name), whole, name, cwd=scratch)
        members.append((scratch / name).rename(scratch / f"{index}-{name}"))
        leave_to_shared_library(members[-1], shared)
    tool("ar", "rcsD", archive := FOLDER / "libstdc++_newer.a", *members)
    return archive


def main() -> None:
    FOLDER.mkdir()
    with tempfile.TemporaryDirectory() as folder:
        scratch, shared = Path(folder), old_symbols("libstdc++.so.6")
        cxx = write_stub("libstdc++.so.6", shared, scratch), write_newer_parts(shared, scratch)
        support = write_stub("libgcc_s.so.1", old_symbols("libgcc_s.so.1"), scratch)
    (FOLDER / "libstdc++.so").write_text(f"GROUP({cxx[0]} {cxx[1]})\n")
    (FOLDER / "libgcc_s.so").write_text(f"GROUP({support} -lgcc)\n")


if __name__ == "__main__":
    main()
