"""GitPython, set up for the host's git work: `HostGit(folder).rev_list(commit, first_parent=True)`.

It is slow to import, so the modules of a cached run import it only where they use it.
`git.Repo` is not used: it expands `$NAME` in paths, and follows the variables of a git hook that started us.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE
from typing import Any

from pipeline.agent.git import DEFAULTS, HOOK_VARIABLES, OPTIONS
from pipeline.common.errors import MachineError
from pipeline.common.progress import Progress
from pipeline.sources.git import GitFailed, wait_for_transfer

try:
    from git import Git
except ImportError:  # It looks for git as it is imported.
    raise MachineError("git is not installed, or not on PATH") from None


class HostGit(Git):
    """Failures are `GitFailed`, and `os.fsencode` gives the exact bytes of any output."""

    def __init__(self, folder: Path, env: Mapping[str, str] | None = None, progress: Progress | None = None) -> None:
        """With `progress`, a stalled or cancelled command is killed."""
        super().__init__()
        self.folder = folder
        self._variables, self._progress = {**DEFAULTS, **(env or {})}, progress

    def execute(self, command: Any, istream: Any = b"", as_process: bool = False, **options: Any) -> Any:  # type: ignore[override]
        """`istream` may be bytes."""
        env = self._variables | options.get("env", {})
        unset = [f"-u{name}" for name in HOOK_VARIABLES if name not in env]  # GitPython can only set.
        command = ["/usr/bin/env", *unset, command[0], "-C", str(self.folder), *OPTIONS, *command[1:]]
        started: Any = super().execute(command, PIPE, as_process=True, env=env, process_group=0)
        if as_process:
            return started
        process = started.proc
        output, errors = wait_for_transfer(process, self._progress) if self._progress else process.communicate(istream)
        if process.returncode and options.get("with_exceptions", True):
            raise GitFailed.from_output((errors or output).decode(errors="replace"))
        return os.fsdecode(output).removesuffix("\n" if options.get("strip_newline_in_stdout", True) else "")

    def objects(self, names: Iterable[str]) -> Iterator[bytes]:
        """The content of each named object that the repository has."""
        try:
            for name in names:
                with suppress(ValueError, BrokenPipeError):
                    yield self.get_object_data(name)[3]
        finally:
            self.clear_cache()
