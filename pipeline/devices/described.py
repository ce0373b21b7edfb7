"""An accelerator that a project describes under `[devices.NAME]`."""

import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pipeline.common.errors import MachineError
from pipeline.devices import vendors
from pipeline.devices.base import Device, EngineFacts, Gpu, GpuAssignment, gpu_variables

ID = re.compile(r"\{\{\s*id\s*\}\}")
_WORD = re.compile(r"\w[\w.:+-]*", re.ASCII)
_FIRST_FAILURE = 'for code in "${PIPESTATUS[@]}"; do case $code in 0 | 141) ;; *) exit "$code" ;; esac; done'
"""Ends a script with the first failure in its last pipe. 141 is only what `head` does to the command before it."""


class Description(Protocol):
    @property
    def list(self) -> str: ...
    @property
    def visible(self) -> str | None: ...
    @property
    def nodes(self) -> tuple[str, ...]: ...
    @property
    def mounts(self) -> tuple[str, ...]: ...
    @property
    def probe(self) -> str | None: ...


@dataclass(frozen=True)
class Described(Device):
    HAS_GPUS = True

    name: str
    description: Description
    root: Path
    """The project's folder, in which `list` runs."""

    def architecture(self, spelling: str) -> str:
        if not _WORD.fullmatch(spelling := spelling.strip()):
            raise ValueError(f"{spelling!r} is not one word")
        return spelling

    def find(self) -> list[Gpu]:
        done = self._list()
        found_nothing = done.returncode == 1 and not vendors.complaint(done)  # As grep says it.
        if done.returncode not in (0, vendors.NOT_INSTALLED) and not found_nothing:
            raise MachineError(
                f"devices.{self.name}.list exited with code {done.returncode}: {vendors.complaint(done)}"
            )
        ids = list(dict.fromkeys(filter(None, map(str.strip, done.stdout.splitlines()))))
        if line := next((line for line in ids if not _WORD.fullmatch(line)), None):
            raise MachineError(f"devices.{self.name}.list must print one id a line, and printed {line[:100]!r}")
        if (variable := self.description.visible) and variable in os.environ:
            ids = [word for word in dict.fromkeys(map(str.strip, os.environ[variable].split(","))) if word in ids]
        return [Gpu(self.name, each, self.name, each) for each in ids]

    def why_none(self) -> str:
        return vendors.complaint(self._list())

    def _list(self) -> subprocess.CompletedProcess[str]:
        return vendors.run_tool("bash", "-c", f"{self.description.list}\n{_FIRST_FAILURE}", folder=self.root)

    def assign(self, gpus: Sequence[Gpu], engine: EngineFacts | None) -> GpuAssignment:
        env = gpu_variables(gpus)
        if self.description.visible:
            env[self.description.visible] = ",".join(gpu.id for gpu in gpus)
        nodes, mounts = _paths(self.description.nodes, gpus), _paths(self.description.mounts, gpus)
        return GpuAssignment(env, nodes=nodes, mounts=mounts, groups=vendors.groups_of(nodes))

    def verification_script(self, gpus: Sequence[Gpu]) -> str:
        return vendors.nodes_script(_paths(self.description.nodes, gpus))

    def settings(self, *, uses_gpus: bool) -> dict[str, object]:
        keys = ("list", "visible", "nodes", "mounts", "probe") if uses_gpus else ("visible",)
        return {key: value for key in keys if (value := getattr(self.description, key))}

    def probe_script(self) -> str | None:
        return self.description.probe


def _paths(patterns: Sequence[str], gpus: Sequence[Gpu]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(ID.sub(gpu.id, pattern) for pattern in patterns for gpu in gpus))
