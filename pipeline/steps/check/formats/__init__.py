"""Readers of ELF, Mach-O and GPU code. They map a file and touch only the tables that they need."""

from pathlib import Path

from pipeline.steps.check.formats import elf, macho
from pipeline.steps.check.formats.base import Import, Library, Malformed, mapped


def is_binary(head: bytes) -> bool:
    return head.startswith((elf.MAGIC, *macho.MAGICS))


def is_shared_object(head: bytes) -> bool:
    """Whether a file that starts like this is a library for a CPU, whatever its name."""
    try:
        return elf.is_shared_object(head) if head.startswith(elf.MAGIC) else macho.is_shared_object(head)
    except Malformed:
        return False


def is_program(head: bytes) -> bool:
    try:
        return elf.is_program(head) if head.startswith(elf.MAGIC) else macho.is_program(head)
    except Malformed:
        return False


def imports(library: Library) -> list[Import]:
    """Its undefined symbols. Raises Malformed."""
    return elf.imports(library) if library.system == "linux" else macho.symbols(library).imports


def exports(library: Library) -> set[bytes]:
    """The symbols that it defines for others. Raises Malformed."""
    return elf.exports(library) if library.system == "linux" else macho.symbols(library).exports


def read(path: str, file: Path) -> Library:
    """Read the library that the package calls `path`. Raises Malformed."""
    with mapped(file) as data:
        if data[:4] == elf.MAGIC:
            return elf.Elf(data).library(path, file)
        if data[:4] in macho.MAGICS:
            return macho.read(data, path, file)
        raise Malformed(f"it is neither ELF nor Mach-O: it starts with {data[:24]!r}")
