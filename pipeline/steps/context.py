"""What the executor hands to a kind of step.

A kind's module has `run(context: StepContext) -> None`, which returns when the step passed and raises a
`PipelineError` when it did not. The files of its package's `agent/` folder are in the container under `AGENT`.
A kind that `PUBLISHES` gets a `Release` in place of the context.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any, Protocol

from pipeline.common.locations import ROOT
from pipeline.common.progress import Progress
from pipeline.devices.base import Gpu
from pipeline.devices.health import Health
from pipeline.model.build_record import BuildRecord
from pipeline.model.config.base import Step
from pipeline.model.inputs import StepInputs
from pipeline.model.record import Findings
from pipeline.runtimes.base import Exit

AGENT = f"{ROOT}/agent"
BASH = ("bash", "-euo", "pipefail", "-c")

Output = Callable[[str], None]


@dataclass(frozen=True, kw_only=True)
class ReleasedFile:
    name: str
    sha256: str
    path: str
    """Its content, under another name."""
    built_from: dict[str, Any]
    tested_by: dict[str, str]
    """This and the fields below are those of the manifest."""
    checked_by: dict[str, str]
    test_runs: dict[str, Any]
    gpu_code: str


@dataclass(frozen=True, kw_only=True)
class Release:
    """Wheels and sdists against whose publishing nothing stands. They become the step's results, in `dist/`."""

    name: str
    settings: Step
    env: Mapping[str, str]
    files: Sequence[ReleasedFile]
    despite: Sequence[str]
    """The values of --publish-despite."""
    checkout: Path
    progress: Progress
    findings: Findings
    add_results: Callable[[Mapping[str, bytes]], None]
    """Takes more files by path, and raises if one holds a secret. So call it before the first upload."""
    checked_copy: Callable[[], AbstractContextManager[Path]]
    """A temporary folder with the files under their names, and with their hashes verified."""


class StepContext(Protocol):
    """One running step. Every `Path` is on the host; `inside` gives the container's name for it.

    Containers write below `root`, so the host reads there with `open_inside`, which follows no link out of it.
    """

    inputs: StepInputs
    """All that may change the step's result, and so all that a kind is told of the plan."""
    seed: int
    """Random for each run, and the same in its replay."""
    project_paths: Container[str]
    """Every file of the project, only for naming the place of a failure. The step may see fewer."""
    findings: Findings
    """Filled in by the kind, also when it goes on to fail."""
    cacheable: bool
    """A kind sets this to false if the result depends on something outside `inputs`, such as `memory`."""
    cpus: int
    """This step's share of the machine."""
    in_container: bool
    """False where its commands are processes of the host, which see `root` at its real path and have the network."""

    gpu_health: Health
    """`gpus` leases none that this has set aside."""

    root: Path
    """The workspace, which is `/pipeline` in the container."""
    src: Path
    """The step's clean copy of the project."""
    workdir: Path
    kept: Sequence[Path]
    """The step's `keep` folders."""
    build: Path
    """PIPELINE_BUILD: empty at the start, unless `keep` names it."""
    out: Path
    """PIPELINE_OUT: the results. They are published when the step fails too, but not cached."""
    scratch: Path
    """Empty at the start, and no part of the results."""
    needed: Mapping[str, Path]
    """The results of the needed steps, by step name. Read-only in the container."""
    mounts: Mapping[str, Path]
    """The mounted folders, by name."""
    downloads: Mapping[str, Path]
    """The downloaded files and unpacked folders, by name."""
    wheels: list[Path]
    """The wheels that the first `run` installs. A kind may add to them before that."""
    memory: Path
    """A folder that no container sees, in which this step can remember things for its next run."""

    def inside(self, path: Path) -> str:
        """The container's path for a path below `root`.

        The host runtime maps `/pipeline/...` in arguments and variables, but not in files: code that reads paths
        from a file joins them to $PIPELINE_ROOT.
        """

    def build_record(self, *, with_needed: bool = False) -> BuildRecord:
        """What its commands have compiled so far, if its kind `COMPILES`. `with_needed` adds the needed steps' too."""

    @property
    def watches_compiles(self) -> bool:
        """False if its commands run without glibc or a C compiler, so that the build record stays empty."""

    def log(self, text: str) -> None:
        """Add whole lines to the step's log, which the console shows too. Secrets are masked."""

    def mask_test_id(self, test_id: str) -> str:
        """The id as the record has it: secrets among its parameters are masked, and its name is kept."""

    def mask(self, text: str) -> str:
        """The text without secrets."""

    def stored(self, digest: str) -> bytes:
        """The content that the plan names by digest."""

    def write_back(self, path: str, data: bytes) -> None:
        """Write one file of the user's checkout. Only for --update-expected, by which the user asks for that."""

    def gpus(self, at_least: int, at_most: int | None = None) -> AbstractContextManager[Sequence[Gpu]]:
        """Lease and probe the target's GPUs, waiting for other runs. `at_most=None` takes all that are free."""

    def prepare(self) -> None:
        """Check out the sources and install the wheels, unless that is done. The first command does it too."""

    def require(self, requirements: Sequence[str]) -> str:
        """Give later commands these Python packages, from the image where it has them. Returns a hash of what came.

        They are resolved outside the step, which so needs no network, and the lock file pins them.
        """

    def fetch(self, argv: Sequence[str], doing: str, *, env: Mapping[str, str], workdir: Path) -> None:
        """Run a package manager's download with the host's network, and without the step's secrets."""

    def run(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        workdir: Path | None = None,
        gpus: Sequence[Gpu] = (),
        timeout: float | None = None,
        output: Output | None = None,
        stop: Event | None = None,
        on_terminal: bool = False,
    ) -> Exit:
        """Run a command in a new container of this step, and wait for it. Threads may call this at once.

        The first call checks out the sources and installs the wheels; `python` then sees them. `env` adds to the
        step's. `output` gets the masked text of both streams in whole lines, in place of the log. Each container has
        its own /tmp. `timeout` and `stop` kill it, and the `Exit` says so. The step's own timeout raises
        `WorkFailed`, a cancelled run `Cancelled`, and a failed engine `MachineError`.

        `on_terminal` connects the command to the user's terminal. It then has no log and no time limit.
        """

    def call(self, argv: Sequence[str], *, env: Mapping[str, str] | None = None, workdir: Path | None = None) -> None:
        """Run a command with the step's GPUs, and raise `WorkFailed` with the cause unless it passes."""

    def shell(self, script: str, *, env: Mapping[str, str] | None = None) -> None:
        """As `call`, for a user's bash script."""
