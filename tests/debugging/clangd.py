"""Real clangd, on the host."""

import json
import re
import subprocess

from pipeline.runtimes.debian import ensure_installed

_CLANGD = "clangd-14"


def database(project):
    """The arguments of each file."""
    entries = json.loads((project.root / ".pipeline/compile_commands.json").read_text())
    return {entry["file"].removeprefix(f"{project.root}/"): entry["arguments"] for entry in entries}


def errors(project, file):
    ensure_installed({_CLANGD: _CLANGD})
    command = [_CLANGD, "--compile-commands-dir=.pipeline", f"--check={project.root / file}"]
    done = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
    assert "Compile command from CDB" in done.stderr, done.stderr
    found = re.findall(r"(?m)^E\[[\d:.]+\] (.*)", done.stderr)
    assert bool(found) == bool(done.returncode), done.stderr
    return found
