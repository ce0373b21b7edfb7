"""Slurm's commands. All jobs of one run have one name, by which they are watched and cancelled."""

import os
import subprocess
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.common.errors import MachineError

_FILTERS = ("SQUEUE_", "SCANCEL_", "SBATCH_WAIT")
"""A user's own defaults could hide a job that still runs, or keep sbatch from returning."""


@dataclass(frozen=True)
class Client:
    name: str
    folder: Path

    def submit(self, script: str, count: int, options: Sequence[str], log: str) -> str:
        """Returns the array's id. `log` is relative to `folder`, with %a for the index."""
        ours = [f"--array=0-{count - 1}", f"--job-name={self.name}", f"--chdir={self.folder}", f"--output={log}"]
        ours += ["--parsable", "--export=ALL", "--open-mode=append"]
        return _call(["sbatch", "--requeue", "--nodes=1", "--ntasks=1", *options, *ours], script).strip()

    def queued(self) -> Counter[str]:
        """How many jobs are in each state, such as "pending (Resources)". Empty once all have ended."""
        lines = _call(["squeue", "--noheader", "--all", "--array", "--format=%T %r", *self._mine]).splitlines()
        states = (line.strip().partition(" ") for line in lines)
        return Counter(state.lower() + ("" if why in ("", "None") else f" ({why})") for state, _, why in states)

    def cancel(self) -> None:
        _call(["scancel", *self._mine])

    @property
    def _mine(self) -> list[str]:
        return [f"--user={os.getuid()}", f"--name={self.name}"]


def _call(argv: Sequence[str], text: str = "") -> str:
    """In a session of its own: if Ctrl-C ended sbatch halfway, its jobs could arrive after they were cancelled."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(_FILTERS)}
    try:
        done = subprocess.run(argv, input=os.fsencode(text), capture_output=True, env=env, start_new_session=True)
    except FileNotFoundError:
        raise MachineError(f"{argv[0]} is not on PATH. Use --on slurm on a cluster's login node.") from None
    if done.returncode:
        raise MachineError(f"{argv[0]} failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout.decode(errors="replace")
