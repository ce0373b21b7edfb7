"""The stacks of a test that crashed or hung: the host's side of `agent/testing_crash.c` and `agent/testing_hangs.py`.

Each process writes the stack itself. So the image needs no debugger, and no test has to crash twice.
"""

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pipeline.common.errors import WorkFailed
from pipeline.steps.context import AGENT, StepContext
from pipeline.storage.files import write_atomically

FOLDER_VARIABLE = "PIPELINE_CRASH_FOLDER"
_SWITCH = "PIPELINE_NATIVE_STACKS"
_SECONDS = 60
_TIME_FOR_STACKS = 10.0

_START = """\
library=$PIPELINE_ROOT/scratch/site/nox_pipeline_crash.so
{
  flock 9  # One worker compiles it for all. Where there is no flock, each does.
  if [ ! -e "$library" ] && own=$(mktemp "$library.XXXXXX"); then
    CCACHE_DISABLE=1 CCACHE_PREFIX= cc -shared -fPIC -fasynchronous-unwind-tables -static-libgcc -Wl,-z,now \\
      -o "$own" "$PIPELINE_ROOT/agent/testing_crash.c" && ln "$own" "$library"
  fi
} >/dev/null 2>&1 9>"$library.lock"
(python -I -S "$PIPELINE_ROOT/agent/testing_hangs.py" "$0" $$ </dev/null >/dev/null 2>&1 &)  # No child of the command.
export PIPELINE_CRASH_FOLDER=$0
ln -sf "crash-$$" "$0/own-crash"
"""
_PRELOAD = """\
if [[ -e $library && $library != *[\\ :]* ]]; then  # The loader splits the variable at those.
  export LD_PRELOAD=${LD_PRELOAD:+$LD_PRELOAD:}$library
  export ASAN_OPTIONS=verify_asan_link_order=0${ASAN_OPTIONS:+:$ASAN_OPTIONS}
fi
"""


def watched(context: StepContext, argv: Sequence[str], folder: Path) -> Sequence[str]:
    """The command, with its processes leaving their stacks in `folder` if they crash.

    Our `sitecustomize` loads the library into Python. Only runners of other programs need it preloaded.
    """
    if context.inputs.env.get(_SWITCH) == "0":
        return argv
    # Under emulation the library is for the target's processor, and the runner's own programs could not load it.
    preload = "" if context.inputs.settings.kind == "pytest" or context.inputs.target.emulated else _PRELOAD
    return ["bash", "-c", f'{_START}{preload}exec "$@"', context.inside(folder), *argv]


def limit(context: StepContext, folder: Path, seconds: Mapping[Path, float]) -> float:
    """Have the processes of these folders, at or below the watched `folder`, killed with their stacks after so long.

    Returns how much longer the caller should wait before it kills them itself.
    """
    if context.inputs.env.get(_SWITCH) == "0" or (sys.platform != "linux" and not context.in_container):
        return 0
    limits = {str(path.relative_to(folder)): each for path, each in seconds.items()}
    write_atomically(folder / "limits", json.dumps(limits).encode())
    return _TIME_FOR_STACKS


def has_hung(folder: Path) -> bool:
    return (folder / "hung").exists()


def of_hang(context: StepContext, folder: Path) -> str:
    """The stacks of all processes that `limit` had killed, or ""."""
    return _symbolized(context, folder / "hung") if has_hung(folder) else ""


def of_command(context: StepContext, folder: Path) -> str:
    """The stack of the watched command itself, or "". A child that crashed earlier says nothing about it."""
    return _symbolized(context, folder / "own-crash") if (folder / "own-crash").exists() else ""


def of_last_crash(context: StepContext, folder: Path) -> str:
    """The stack of the last process that crashed, or ""."""
    last = max(folder.glob("crash-*"), key=lambda file: file.lstat().st_mtime_ns, default=None)
    return _symbolized(context, last) if last else ""


def _symbolized(context: StepContext, file: Path) -> str:
    printed: list[str] = []
    argv = ["python", "-I", f"{AGENT}/testing_symbols.py", context.inside(file)]
    with suppress(WorkFailed):  # The step's time is up. The crash must still be recorded.
        if context.run(argv, output=printed.append, timeout=_SECONDS).ok:
            return "".join(printed)
    return "The native stack was written, but could not be read.\n"
