"""The `apptainer exec` command line that gives a command its workspace and nothing else of this machine."""

import csv
import io
import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from pipeline import devices
from pipeline.agent.compile_pool import MACHINE_FILE
from pipeline.common.errors import MachineError
from pipeline.common.locations import ROOT
from pipeline.runtimes.apptainer.sandboxes import HANDOVER, QUIETLY
from pipeline.runtimes.base import HOSTS, RAISE_OPEN_FILES, Command

_GPU_FLAGS = {"nvidia": "--nv", "amd": "--rocm"}
_GPU_LIBRARIES = "/.singularity.d/libs"
_CONTAINED = ("--userns", "--containall", "--cleanenv", "--no-eval", "--no-mount=bind-paths,hostfs,cwd,home")
"""`--no-mount` turns off what the site's configuration mounts into every container."""
_NO_NETWORK = ("--net", "--network=none", "--hostname=pipeline")
_VARIABLES = "handover/variables"
# Apptainer's own ways to pass variables show them in `ps`, refuse HOME, and add more.
_START = f'unset $(compgen -e); . {HANDOVER}/variables && : >{HANDOVER}/variables && exec "$@"'


def exec_arguments(command: Command, sandbox: Path, image_env: Mapping[str, str], scratch: Path) -> list[str]:
    """`scratch` is a new folder that only the user can read. It is filled with what the arguments name."""
    assignment = devices.get(command.device).assign(command.gpus, None)
    assignment.require_paths()
    env = {**image_env, **command.env, **assignment.env}
    flags = [*_CONTAINED, f"--workdir={scratch}", f"--pwd={ROOT}/{command.workdir}"]
    if command.gpus and not (assignment.vendor or assignment.nodes):
        raise MachineError(f"Apptainer cannot give a container a {command.device} device. Use another runtime.")
    flags += [_bind(Path(path), path, writable=False) for path in assignment.mounts]
    if not assignment.vendor:
        flags += [_bind(Path(node), node, writable=True) for node in assignment.nodes]
    else:
        flags.append(_GPU_FLAGS[assignment.vendor])
        env["LD_LIBRARY_PATH"] = ":".join(filter(None, [env.get("LD_LIBRARY_PATH"), _GPU_LIBRARIES]))
    (variables := scratch / _VARIABLES).parent.mkdir()
    variables.write_bytes(os.fsencode("".join(f"export {shlex.quote(f'{n}={v}')}\n" for n, v in env.items())))
    flags.append(_bind(Path(MACHINE_FILE), MACHINE_FILE, writable=True))
    flags += [_bind(variables.parent, HANDOVER, writable=True), _bind(command.root, ROOT, writable=True)]
    flags += [_bind(m.source, os.path.join(ROOT, m.target), writable=m.writable) for m in command.mounts]
    if not command.network:
        (scratch / "hosts").write_bytes(HOSTS)
        flags += _NO_NETWORK
    flags.append(_bind(Path("/etc/hosts") if command.network else scratch / "hosts", "/etc/hosts", writable=False))
    wrapped = command.wrapped_argv(f"ulimit -c 0; {RAISE_OPEN_FILES}")
    return [*QUIETLY, "exec", *flags, str(sandbox), "bash", "-c", _START, "nox-pipeline", *wrapped]


def has_started(scratch: Path) -> bool:
    """Whether the command itself began. Apptainer's exit code for a failure of its own could be the command's too."""
    return not ((scratch / _VARIABLES).is_file() and (scratch / _VARIABLES).stat().st_size)


def _bind(source: Path, target: str, *, writable: bool) -> str:
    fields = ["type=bind", f"source={source}", f"destination={target}", *([] if writable else ["ro"])]
    csv.writer(line := io.StringIO(), lineterminator="").writerow(fields)
    return f"--mount={line.getvalue()}"
