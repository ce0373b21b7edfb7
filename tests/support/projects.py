"""Small projects on disk, and running the real command in them."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

REPOSITORY = Path(__file__).parents[2]

IMAGE = '[image]\npip = ["build", "setuptools", "pytest"]\n'
"""Most tests share this image, so that it is built once."""

GIT_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "tests"), ("EMAIL", "tests@example.invalid"))
}


def write(root, files):
    """Text is dedented, bytes are written as they are, and None deletes."""
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.unlink()
        else:
            path.write_bytes(content if isinstance(content, bytes) else dedent(content).removeprefix("\n").encode())


def git(folder, *arguments):
    command = ["git", "-c", "protocol.file.allow=always", "-c", "init.defaultBranch=main", *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=os.environ | GIT_IDENTITY, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(folder, files=None, message="change"):
    """Write the files and commit everything, making the repository if need be. Returns the commit."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    write(folder, files or {})
    if not Path(folder, ".git").exists():
        git(folder, "init")
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "-m", message)
    return git(folder, "rev-parse", "HEAD")


def wait_for(condition, process=None, seconds=300):
    """Poll until the condition holds. The process must not end first."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert process is None or process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.002)


@dataclass
class Ran:
    code: int
    output: str
    """Both streams."""
    record: dict | None
    """The run.json that the command wrote, if any."""
    folder: Path | None

    def step(self, step_id):
        return next(step for step in self.record["steps"] if f"{step['name']}-{step['target']}" == step_id)

    @property
    def statuses(self):
        return {f"{step['name']}-{step['target']}": step["status"] for step in self.record["steps"]}


class Project:
    def __init__(self, root, cache, env=None):
        self.root = Path(root)
        self.cache = Path(cache)
        self.env = {"PIPELINE_CACHE_DIR": str(cache), **(env or {})}
        self.root.mkdir(parents=True, exist_ok=True)

    def write(self, files):
        write(self.root, files)
        return self

    def configure(self, text, files=None):
        """Write pipeline.toml, with the shared image unless the text has its own."""
        text = dedent(text)
        return self.write({"pipeline.toml": text if "[image]" in text else f"{text}\n{IMAGE}", **(files or {})})

    def copy_example(self, name):
        ignored = shutil.ignore_patterns(".pipeline", ".nox", "__pycache__")
        shutil.copytree(REPOSITORY / "examples" / name, self.root, ignore=ignored, symlinks=True, dirs_exist_ok=True)
        return self

    def out(self, step, target="cpu"):
        return self.root / ".pipeline/out" / target / step

    def command(self, module):
        return [sys.executable, "-P", "-m", module]

    def start(self, *arguments, env=None, module="pipeline", **options):
        """The running command, with both streams in its `stdout`."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL} | options
        command = [*self.command(module), *map(str, arguments)]
        environment = os.environ | self.env | (env or {})
        return subprocess.Popen(command, cwd=self.root, env=environment, text=True, errors="replace", **options)

    def pipeline(self, *arguments, expect=0, **options):
        """Run the command to its end. `expect` is its exit code, or None for any."""
        latest = self.root / ".pipeline/runs/latest"
        before = latest.resolve()
        process = self.start(*arguments, **options)
        output = process.communicate()[0]
        assert expect in (None, process.returncode), f"exit code {process.returncode}:\n{output[-6000:]}"
        assert "a bug in nox-pipeline" not in output, output[-6000:]
        assert '/pipeline/cli/__init__.py", line' not in output, output[-6000:]
        folder = latest.resolve() if latest.exists() and latest.resolve() != before else None
        return Ran(process.returncode, output, folder and json.loads((folder / "run.json").read_text()), folder)

    def run(self, *arguments, **options):
        return self.pipeline("run", *arguments, **options)

    def nox(self, *arguments, **options):
        return self.pipeline(*arguments, module="nox", **options)

    def containers(self, api):
        """Those of this project that exist now, running or not."""
        found = api.containers(all=True, filters={"label": "nox-pipeline.workspace"})
        return [each for each in found if each["Labels"]["nox-pipeline.workspace"].startswith(f"{self.root}/")]
