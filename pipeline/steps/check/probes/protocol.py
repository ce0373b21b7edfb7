"""The JSON that the host and agent/binary_checks.py exchange."""

from typing import Literal

import msgspec


class ProgramBuild(msgspec.Struct, kw_only=True):
    """Paths are relative to the package's root."""

    in_project: bool
    """Whether the source is the user's, or one of the agent's."""
    include: list[str]
    libraries: list[str]
    flags: list[str]


class Probe(msgspec.Struct, kw_only=True):
    check: str
    kind: Literal[
        "import", "extension", "entry-point", "assertion", "script", "function", "locate", "program", "wrong-abi"
    ]
    text: str = ""
    """The module, code, file or `file:function`."""
    arguments: list[str] = []
    build: ProgramBuild | None = None
    alone: bool = True
    """Whether it gets its own interpreter. All probes that do not, share one."""
    timeout: float = 0
    id: int = 0


class ProbeRequest(msgspec.Struct, kw_only=True):
    probes: list[Probe]
    modules: list[str]
    """What an assertion may use without importing it."""
    site: str | None
    """The folder to import from, relative to the root, for a package that pip did not install."""
    python: str | None
    """The interpreter, relative to the root, where the package has its own."""
    jobs: int


class Outcome(msgspec.Struct, kw_only=True):
    id: int
    ok: bool
    detail: str = ""
    stage: str = ""
    float_mode: str = ""
    """How the probe changed the process's floating-point mode."""
    undefined: list[str] = []
    """The linker's lines about undefined symbols."""
    files: dict[str, str] = {}
    """By name, relative to the workspace."""
