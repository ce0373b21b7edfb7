"""Opening an artifact: a wheel, a conda package, an archive, a folder or one library."""

import os
import re
import stat
from pathlib import Path

from pipeline.common.errors import ConfigError
from pipeline.steps.check import formats
from pipeline.steps.check.formats.base import Malformed
from pipeline.steps.check.packages import metadata
from pipeline.steps.check.packages.model import (
    HEAD,
    LIBRARY_NAME,
    MAX_MEMBERS,
    Member,
    Package,
    follow,
    is_cmake_config,
)

_NEVER_LIBRARIES = (".py", ".pyc", ".pyi", ".h", ".hpp", ".cuh", ".txt", ".json", ".debug")
_LINKER_SCRIPT = re.compile(rb"\s*(/\* GNU ld script|INPUT\s*\(|GROUP\s*\()")
_WHEEL_DATA = re.compile(r"^[^/]+\.data/(platlib|purelib)/")


def open_package(path: Path, scratch: Path, *, whole: bool = False) -> Package:
    """Read an artifact and run none of it. An archive's libraries, or with `whole` all its files, go to `scratch`."""
    try:
        package = _folder(path) if path.is_dir() else _file(path, scratch, whole)
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise ConfigError(f"cannot read {error.filename}: {error.strerror}") from None
    package.metadata = metadata.read(package)
    if package.metadata.conda:
        package.prefix = "."
    if package.kind == "folder":
        _note_surroundings(package)
    for name in sorted(package.members):
        _read_library(package, name)
    return package


def _folder(path: Path) -> Package:
    from pipeline.storage.files import walk

    root, members = path.resolve(), {}
    for relative, status in walk(root):
        name = os.fsencode(relative).decode(errors="replace")
        if stat.S_ISLNK(status.st_mode):
            members[name] = Member(link=os.readlink(root / relative))
        elif stat.S_ISREG(status.st_mode):
            members[name] = Member(status.st_size, root / relative)
        if len(members) > MAX_MEMBERS:
            raise ConfigError(f"{path} is refused: it has more than the limit of {MAX_MEMBERS:,} files")
    return Package(root, "folder", root, members)


def _note_surroundings(package: Package) -> None:
    """Add the files that an installed folder's symlinks lead to: conda keeps libraries in the environment's lib."""
    if environment := metadata.conda_environment(package.root):
        package.prefix = os.path.relpath(environment, package.root)
    package.installed = bool(environment or metadata.installed_by(package.root))
    if not package.installed:
        return
    leaving = [name for name, member in package.members.items() if member.link and not follow(package.members, name)]
    for name in leaving:
        target = (package.root / name).resolve()
        if target.is_file():
            package.members[name] = Member(target.stat().st_size, target)
        elif target.is_dir() and target not in package.root.parents:
            del package.members[name]
            package.members |= {f"{name}/{path}": member for path, member in _folder(target).members.items()}


def _file(path: Path, scratch: Path, whole: bool) -> Package:
    if not stat.S_ISREG(path.stat().st_mode):
        raise ConfigError(f"{path} is neither a file nor a folder")
    head = _head(path)
    if formats.is_binary(head) or LIBRARY_NAME.search(path.name):
        file = path.resolve()
        return Package(file, "library", file.parent, {file.name: Member(file.stat().st_size, file)}, installed=True)

    from pipeline.steps.check.packages import archives

    if not archives.is_archive(head):
        found = f"it starts with {head[:24]!r}" if head else "it is empty"
        raise ConfigError(f"{path.name} is not a wheel, conda package, zip or tar archive, or library: {found}")
    is_wheel = path.suffix == ".whl"
    members = archives.unpack(path, scratch, (lambda name, head: True) if whole and not is_wheel else _is_read)
    if not is_wheel:
        return Package(path.absolute(), "archive", scratch, members)
    pure = {name[match.end() :] for name in members if (match := _WHEEL_DATA.match(name)) and match[1] == "purelib"}
    members = {_WHEEL_DATA.sub("", name): member for name, member in members.items()}
    return Package(path.absolute(), "wheel", scratch, members, in_purelib=pure)


def _is_read(name: str, head: bytes) -> bool:
    return _is_binary(name, head) or metadata.is_metadata(name) or is_cmake_config(name)


def _is_binary(name: str, head: bytes) -> bool:
    if LIBRARY_NAME.search(name):
        is_resource_fork = name.rpartition("/")[2].startswith("._")  # macOS's tar and zip add one beside each file.
        return not is_resource_fork and not _LINKER_SCRIPT.match(head)
    if not formats.is_binary(head) or name.endswith(_NEVER_LIBRARIES):
        return False
    return formats.is_shared_object(head) or formats.is_program(head)


def _read_library(package: Package, name: str) -> None:
    member = package.members[name]
    dangles = member.link is not None and follow(package.members, name) not in package.members
    if dangles and LIBRARY_NAME.search(name) and not package.metadata.conda:  # conda links to dependencies' files.
        package.unreadable[name] = f"it is a link to {member.link}, which is not in the package"
    if member.file is None or name.endswith(_NEVER_LIBRARIES):
        return
    try:
        if package.kind == "library" or _is_binary(name, _head(member.file)):
            binary = formats.read(name, member.file)
            is_program = binary.is_program and not LIBRARY_NAME.search(name)
            (package.programs if is_program else package.libraries).append(binary)
    except Malformed as error:
        package.unreadable[name] = str(error)
    except PermissionError as error:
        raise ConfigError(f"cannot read {member.file}: {error.strerror}") from None


def _head(file: Path) -> bytes:
    with open(file, "rb") as opened:
        return opened.read(HEAD)
