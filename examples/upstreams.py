"""Makes the examples' upstream git repositories from plain files, so that they run with no network.

A real project names its upstream's URL, and needs nothing like this. `python examples/upstreams.py` makes tinyops's.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

_TINYOPS = Path(__file__).absolute().parent / "tinyops"

# Fixed, so that the same files give the same commit on every machine.
_ENVIRONMENT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"} | {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "example"), ("EMAIL", "example@example.invalid"), ("DATE", "2020-01-01T00:00:00Z"))
}


def git(repository: Path, *arguments: str) -> str:
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")} | _ENVIRONMENT
    return subprocess.check_output(["git", f"--git-dir={repository}", *arguments], env=env, text=True).strip()


def make_upstream(files: Path, repository: Path, tag: str) -> None:
    """A bare repository whose `main` and `tag` hold the files. It is made again only when they change."""
    found = sorted(path for path in files.rglob("*") if path.is_file())
    stamp = hashlib.sha256(repr([tag, *((str(f.relative_to(files)), f.read_bytes()) for f in found)]).encode())
    marker = repository / stamp.hexdigest()
    folder = os.open(files, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        if marker.exists():
            return
        shutil.rmtree(repository, ignore_errors=True)
        repository.mkdir(parents=True)
        git(repository, "init", "--quiet", "--bare", "--initial-branch=main", "--template=")
        git(repository, f"--work-tree={files}", "add", "--all")
        commit = git(repository, "commit-tree", git(repository, "write-tree"), "-m", f"Release {tag}")
        for ref in ("heads/main", f"tags/{tag}"):
            git(repository, "update-ref", f"refs/{ref}", commit)
        marker.touch()
    finally:
        os.close(folder)


def make_tinymath(example: Path = _TINYOPS) -> None:
    make_upstream(example / "upstream", example / ".upstream/tinymath.git", "v1.0.0")


if __name__ == "__main__":
    make_tinymath()
