"""Finding the bundle that the user means: a file, a folder or zip that contains it, or the id of a run."""

import re
import shutil
import subprocess
import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pipeline.common.errors import ConfigError, MachineError, suggest
from pipeline.common.locations import STATE
from pipeline.execution.recording.bundle import NAME
from pipeline.execution.recording.export_folder import RESULTS

_ARTIFACT = "pipeline-run-"
_RESULTS_ARTIFACT = "pipeline-results-"
_LARGEST = 4 << 30


@dataclass(frozen=True)
class FoundBundle:
    path: Path
    scratch: Path
    folder: Path | None = None
    """The folder that the user named, if they named one."""
    github_run: "GitHubRun | None" = None

    def exports(self) -> list[Path]:
        return sorted(self.folder.rglob(RESULTS)) if self.folder else []

    def download_exports(self, job: str) -> list[Path]:
        """What that job of the same GitHub run exported."""
        if self.github_run is None or not re.fullmatch(r"[\w.+-]+", job):
            return []
        return sorted(self.github_run.download(_RESULTS_ARTIFACT + job, self.scratch / f"of-{job}").rglob(RESULTS))


@dataclass(frozen=True)
class GitHubRun:
    number: str
    clone: Path

    def download(self, pattern: str, folder: Path) -> Path:
        """Uses `gh`, because it already knows the repository and the user's login."""
        if not shutil.which("gh"):
            advice = f"Install it, or download the artifact {pattern.replace('*', 'JOB')} and pass its zip file."
            raise ConfigError(f"a run is fetched from GitHub with `gh`, which is not on PATH. {advice}")
        command = ["gh", "run", "download", self.number, f"--pattern={pattern}", f"--dir={folder}"]
        done = subprocess.run(command, cwd=self.clone, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
        if done.returncode:
            raise MachineError(f"gh could not download {pattern} of run {self.number}: {done.stderr.strip()}")
        return folder


def find_bundle(given: str, job: str | None, root: Path, scratch: Path) -> FoundBundle:
    """`root` is the project's folder. What has to be downloaded or unpacked goes to `scratch`."""
    path, recorded = Path(given).expanduser(), root / STATE / "runs" / given
    github_run = None
    if not path.exists() and "/" not in given and recorded.is_dir():
        path = recorded
    elif not path.exists() and (number := re.fullmatch(r"(?:https://\S+/actions/runs/)?(\d+)(?:[/?]\S*)?", given)):
        github_run = GitHubRun(number[1], root)
        path = github_run.download(_ARTIFACT + (job or "*"), scratch)
    if not path.exists():
        raise ConfigError(f"{given} is neither a file, a folder nor the id of a run")
    if path.is_dir():
        found = [NAME] if (path / NAME).is_file() else [str(file.relative_to(path)) for file in path.rglob(NAME)]
        return FoundBundle(path / _choose(found, job, given), scratch, path, github_run)
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    return FoundBundle(_unzip(path, job, scratch) if is_zip else path, scratch)


def _choose(paths: Iterable[str], job: str | None, where: str) -> str:
    by_job = {str(PurePosixPath(path).parent).removeprefix(_ARTIFACT): path for path in paths}
    if not by_job:
        raise ConfigError(f"{where} holds no {NAME}. A run writes one only when a step fails.")
    if list(by_job) == ["."] or (job is None and len(by_job) == 1):
        return next(iter(by_job.values()))
    if job not in by_job:
        problem = f"no failed job {job!r}" if job else "several failed jobs: pick one with --job"
        raise ConfigError(f"{where} has {problem}. {suggest(job or '', by_job)}")
    return by_job[job]


def _unzip(path: Path, job: str | None, scratch: Path) -> Path:
    try:
        with zipfile.ZipFile(path) as archive:
            name = _choose((name for name in archive.namelist() if PurePosixPath(name).name == NAME), job, str(path))
            if archive.getinfo(name).file_size > _LARGEST:
                raise ConfigError(f"the bundle in {path} is larger than {_LARGEST >> 30} GiB")
            with archive.open(name) as source, (scratch / NAME).open("wb") as target:
                shutil.copyfileobj(source, target)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ConfigError(f"{path} is not a readable zip file: {error}") from None
    return scratch / NAME
