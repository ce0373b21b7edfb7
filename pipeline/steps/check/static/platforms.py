"""What a platform tag promises. The manylinux and musllinux rules are auditwheel's."""

import importlib.util
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec

from pipeline.common.errors import MachineError

_TAG = re.compile(r"(manylinux(?:1|2010|2014)?|musllinux|macosx|linux)(?:_(\d{1,4})_(\d{1,4}))?_(\w+)")
_MACHINE_GROUPS = {"universal2": ("x86_64", "arm64"), "intel": ("x86_64",), "armv6l": ("armv7l",), "i386": ("i686",)}


class Policy(msgspec.Struct):
    name: str
    aliases: list[str]
    symbol_versions: dict[str, dict[str, list[str]]]
    """By machine, then by prefix such as GLIBCXX."""
    lib_whitelist: list[str]
    blacklist: dict[str, list[str]]

    @property
    def version(self) -> tuple[int, ...]:
        return tuple(int(part) for part in self.name.split("_")[1:])


@dataclass(frozen=True)
class Platform:
    tag: str
    family: str
    version: tuple[int, ...]
    machines: tuple[str, ...]

    @property
    def system(self) -> str:
        return "macos" if self.family == "macosx" else "linux"

    def policy(self) -> Policy | None:
        """The newest auditwheel policy that is not newer than the tag."""
        if self.family not in ("manylinux", "musllinux"):
            return None
        known = [policy for policy in policies(self.family) if self.machines[0] in policy.symbol_versions]
        return next((policy for policy in reversed(known) if policy.version <= self.version), None)


def parse(tag: str) -> Platform | None:
    """None for `any`, and for systems whose libraries are neither ELF nor Mach-O."""
    if not (match := _TAG.fullmatch(tag)):
        return None
    family, major, minor, machine = match.groups()
    version: tuple[int, ...] = (int(major), int(minor)) if major else ()
    if family.startswith("manylinux") and not version:
        version = next((policy.version for policy in policies("manylinux") if family in policy.aliases), ())
    return Platform(tag, family.rstrip("0123456789"), version, _MACHINE_GROUPS.get(machine, (machine,)))


@cache
def policies(family: str) -> list[Policy]:
    """Oldest first. Read from auditwheel's data, because importing it takes longer than most checks."""
    spec = importlib.util.find_spec("auditwheel")
    if spec is None or spec.origin is None:
        raise MachineError("auditwheel is not installed. Reinstall nox-pipeline with its dependencies.")
    file = Path(spec.origin).parent / "policy" / f"{family}-policy.json"
    found = msgspec.json.decode(file.read_bytes(), type=list[Policy])
    return sorted((policy for policy in found if policy.version), key=lambda policy: policy.version)
