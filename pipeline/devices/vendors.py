"""What the GPU vendors' modules have in common."""

import os
import shlex
import subprocess
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from pipeline.common.errors import MachineError
from pipeline.devices.base import Gpu

_TIMEOUT = 60
NOT_INSTALLED = 127
"""The exit code of a shell that cannot find a command."""
DEVICE_FOLDER = Path("/dev")
_AGENT = Path(__file__).parent / "agent"


def tool_output(*argv: str) -> str:
    """A vendor tool's output. Its exit code is ignored: it also fails with no GPU, or with one bad GPU of eight."""
    return run_tool(*argv).stdout


def complaint(done: subprocess.CompletedProcess[str]) -> str:
    """What a tool that failed has said, on one line."""
    return " ".join((done.stderr or done.stdout).split())[-500:] if done.returncode else ""


def run_tool(*argv: str, folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            argv,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT,
            cwd=folder,
            stdin=subprocess.DEVNULL,
        )
    except FileNotFoundError:
        return subprocess.CompletedProcess(argv, NOT_INSTALLED, "", "")
    except subprocess.TimeoutExpired:
        raise MachineError(
            f"`{shlex.join(argv)}` gave no answer in {_TIMEOUT} s. The GPU driver may be stuck."
        ) from None


def visible(gpus: list[Gpu], variable: str, uuid: Callable[[Gpu], str]) -> list[Gpu]:
    """The GPUs that the variable lists by index or UUID prefix. As in CUDA, an invalid entry ends the list."""
    if variable not in os.environ:
        return gpus
    chosen: list[Gpu] = []
    for word in (part.strip() for part in os.environ[variable].split(",")):
        if word.isdecimal():
            named = [gpu for gpu in gpus if int(gpu.index) == int(word)]
        else:
            named = [gpu for gpu in gpus if word and uuid(gpu).startswith(word)]
        if len({gpu.index for gpu in named}) != 1:
            break
        chosen += named
    return list(dict.fromkeys(chosen))


def device_groups(*patterns: str) -> tuple[int, ...]:
    """The groups that own these nodes in /dev or a render node, usually `video` and `render`."""
    return groups_of(node for pattern in (*patterns, "dri/*") for node in DEVICE_FOLDER.glob(pattern))


def groups_of(nodes: Iterable[Path | str]) -> tuple[int, ...]:
    """Their groups, other than root's."""
    return tuple(sorted({os.stat(node).st_gid for node in nodes if os.path.exists(node)} - {0}))


def nodes_script(nodes: Sequence[str]) -> str:
    return f"""
for node in {shlex.join(nodes)}; do
  [ -r "$node" ] && [ -w "$node" ] || {{ echo "$node is missing, or this user may not use it." >&2; exit 1; }}
done
"""


def driver_probe(api: str) -> str:
    return f"python -ISc {shlex.quote((_AGENT / 'probe_gpu.py').read_text('utf-8'))} {api}"


def kernel_script(compiler: str) -> str:
    """`compiler` is the start of a command that builds a program for the GPU."""
    source = shlex.quote((_AGENT / "squares.cu").read_text("utf-8"))
    return f"cd $(mktemp -d) && printf %s {source} >squares.cu && {compiler} squares.cu -o squares && ./squares"
