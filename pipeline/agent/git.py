"""Starting git without GitPython: in a container, and in a cached run."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "nox-pipeline"), ("EMAIL", "nox-pipeline@invalid"))
}
HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
OPTIONS = ("-c", "gc.auto=0", "-c", "maintenance.auto=false", "-c", "core.hooksPath=/dev/null")
DEFAULTS = {"LC_ALL": "C", "LANGUAGE": "C", "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}


class GitError(Exception):
    """git exited with an error. The message is what it printed."""


def inherited_environment() -> dict[str, str]:
    """Our environment without the variables by which a git hook that started us points git at the user's repository."""
    return {name: value for name, value in os.environ.items() if name not in HOOK_VARIABLES}


def run_git(
    folder: Path,
    arguments: Sequence[str],
    env: Mapping[str, str],
    stdin: bytes = b"",
    wait: Callable[[subprocess.Popen[bytes]], tuple[bytes, bytes]] | None = None,
    **options: Any,
) -> bytes:
    """Returns git's standard output. `wait` is called in place of `Popen.communicate`, and `options` go to `Popen`."""
    options = {**dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE), **options}
    env = {**inherited_environment(), **DEFAULTS, **env}
    with subprocess.Popen(["git", "-C", str(folder), *OPTIONS, *arguments], env=env, **options) as process:
        output, errors = wait(process) if wait else process.communicate(stdin)
    if process.returncode:
        raise GitError((errors or output or b"").decode(errors="replace").strip())
    return output
