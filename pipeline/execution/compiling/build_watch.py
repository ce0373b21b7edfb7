"""Watching a step's compilers, and making the build record from what agent/launcher.py logs."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import msgspec

from pipeline.agent.compile_description import LOG
from pipeline.common import machine
from pipeline.common.errors import WorkFailed
from pipeline.common.locations import ROOT
from pipeline.execution.compiling import build_options, compile_limits
from pipeline.execution.compiling.compiler_cache import tools_folder, why_not_stored
from pipeline.execution.workspaces.own_code import CORE
from pipeline.execution.workspaces.workspace import Workspace
from pipeline.model.build_record import BuildRecord, Compile, FailedCompile, Switch
from pipeline.storage.files import open_inside, remove, write_atomically

_LAST = "build-record.json"
_LINE = msgspec.json.Decoder(Compile | FailedCompile | Switch)


class BuildWatch:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._last = workspace.private / _LAST

    @cached_property
    def _library(self) -> str:
        """Where the workspace keeps the build of watch_build.c for this image."""
        return f"{tools_folder(self._workspace)}/watch_build.so"

    def watched(self, argv: Sequence[str]) -> list[str]:
        return ["sh", f"{ROOT}/agent/{CORE}/watch_build.sh", f"{ROOT}/{self._library}", *argv]

    @property
    def works(self) -> bool:
        """False where there is no glibc or no C compiler. Ask after a command has run."""
        return os.path.lexists(self._workspace.root / self._library)

    def record(self, *, incremental: bool) -> BuildRecord:
        """Of the commands so far. An incremental build also uses what the last one compiled."""
        root, entries = self._workspace.root, []
        with suppress(OSError, WorkFailed), open_inside(root, root / LOG) as file:
            for line in file:
                with suppress(msgspec.DecodeError):  # Its writer was killed.
                    entries.append(_LINE.decode(line))
        compiles = [entry for entry in entries if isinstance(entry, Compile)]
        if incremental:
            replaced = {path for each in compiles for path in each.outputs}
            compiles[:0] = [each for each in last_record(self._workspace).compiles if each.outputs.keys() - replaced]
        variables = [entry for entry in entries if isinstance(entry, Switch)]
        found = [*variables, *build_options.read(root, {each.folder for each in compiles})]
        return BuildRecord(
            compiles=tuple(compiles),
            failed=tuple(entry for entry in entries if isinstance(entry, FailedCompile)),
            switches=tuple({(switch.kind, switch.name): switch for switch in reversed(found)}.values())[::-1],
            processor=machine.processor() if any(each.native_flag for each in compiles) else None,
        )

    def keep(self, record: BuildRecord) -> str | None:
        """For the next incremental build, and in the store. Returns its digest, if it has one."""
        for line in why_not_stored(self._workspace.root):
            self._workspace.task.log(line)
        compile_limits.learn_from(self._workspace, record)
        if not (record.compiles or record.failed):
            remove(self._last)
            return None
        write_atomically(self._last, msgspec.json.encode(record))
        run = self._workspace.run
        return run.store.add_bytes(msgspec.json.encode(run.outgoing.masked(record)))


def last_record(workspace: Workspace) -> BuildRecord:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((workspace.private / _LAST).read_bytes(), type=BuildRecord)
    return BuildRecord()
