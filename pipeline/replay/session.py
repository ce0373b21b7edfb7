"""One replay, from the bundle to the verdict. It writes only below .pipeline/replay."""

import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from pipeline.common.masking import mask_urls
from pipeline.common.progress import Progress
from pipeline.execution import bundle, hardware, runner
from pipeline.execution.state import Run
from pipeline.model.config.file import Config
from pipeline.model.flags import Flags
from pipeline.model.plan import Plan
from pipeline.model.project import Project
from pipeline.model.record import Record
from pipeline.replay import comparing, confinement
from pipeline.replay.choosing import narrow
from pipeline.replay.clone import Clone, find_clone
from pipeline.replay.edits import with_edits
from pipeline.replay.finding import find_bundle
from pipeline.replay.gathering import Gatherer
from pipeline.replay.request import Request
from pipeline.replay.runtime import ReplayRuntime
from pipeline.replay.vetting import vet
from pipeline.reports.live import open_console
from pipeline.runtimes import open_runtime
from pipeline.runtimes.base import Runtime
from pipeline.storage import archive
from pipeline.storage.files import file_digest, remove
from pipeline.storage.locks import locked, locked_if_free
from pipeline.storage.results import Result
from pipeline.storage.store import Store

_KEPT = 3
_WHAT = "a bundle of nox-pipeline"


def replay(given: str, job: str | None, config: Path | None, request: Request) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        path = find_bundle(given, job, find_clone(config).root, Path(scratch))
        vet(manifest := archive.read_manifest(path, bundle.Manifest, bundle.VERSION, _WHAT))
        clone = find_clone(config, manifest.plan.project.prefix)
        with _own_folder(clone, file_digest(path)[:12]) as folder:
            archive.read_content(path, store := Store(folder / "cache"), _WHAT)
            return _Replay(manifest, clone, request, folder, store).run()


@contextmanager
def _own_folder(clone: Clone, name: str) -> Iterator[Path]:
    """One for each bundle, so that a second try builds only what changed, and no bundle sees what another left."""
    state = Project(clone.root, Config()).state()
    with locked(state / "locks" / f"replay-{name}"):
        (folder := state / "replay" / name).mkdir(parents=True, exist_ok=True)
        folder.touch()
        with locked(state / "locks/replays"):
            for old in sorted(folder.parent.iterdir(), key=lambda each: each.stat().st_mtime)[:-_KEPT]:
                with locked_if_free(state / "locks" / f"replay-{old.name}") as free:
                    if free:
                        remove(old)
        yield folder


class _Apart(Project):
    """Keeps its workspaces, results and runs in its root, away from those of the user's own runs."""

    def state(self) -> Path:
        return self.root


@dataclass
class _Replay(runner.Hooks):
    manifest: bundle.Manifest
    clone: Clone
    request: Request
    folder: Path
    store: Store
    leaves_bundle = False

    def run(self) -> int:
        manifest, request = self.manifest, self.request
        recorded = narrow(manifest.plan, manifest.record, only_failed=request.only_failed)
        _say(f"replaying {', '.join(recorded.sessions)} of the run {manifest.record.id}")
        recorded = Gatherer(manifest, self.clone, request, self.store, Progress(_say)).gather(recorded)
        if request.edits:
            recorded = with_edits(recorded, manifest.ancestors, self.clone, self.store, _say)
        plan = confinement.confine(recorded, request, manifest.wheel_pins)
        project = _Apart(self.folder, Config(steps={job.id: job.step for job in plan.jobs}))  # For the secrets' names.
        flags = Flags(runtime=plan.runtime, keep_going=True, shell_on_failure=request.shell)
        with nullcontext() if request.allow_credentials else confinement.without_host_credentials():
            outcome = runner.execute(
                project, plan.sessions, flags, lambda *_: plan, open_console(), store=self.store, hooks=self
            )
            runner.visit(outcome, self)
        _list("Differences from the recorded run:", self._differences(recorded, outcome.record))
        code, lines = comparing.conclude(manifest.record, outcome.record)
        _say("\n".join(lines))
        return code

    def runtime(self, plan: Plan, store: Store) -> Runtime:
        if plan.runtime == "host":
            return open_runtime(plan.runtime, store)
        return ReplayRuntime(store, plan, self.manifest.record.images, self.clone, self.request)

    def before(self, run: Run) -> None:
        run.tree = self.clone.root  # Its ignore rules say what `fail-if-dirty` overlooks.
        run.wheelhouses |= {request: Result(files=files) for request, files in self.manifest.wheelhouses.items()}
        run.visited |= set(run.plan.sessions) if self.request.shell else set()

    def _differences(self, recorded: Plan, record: Record) -> Iterator[str]:
        manifest = self.manifest
        here = hardware.describe(target.device for target in manifest.plan.targets.values())
        yield from comparing.differences(
            manifest.hardware | {"runtime": manifest.plan.runtime}, here | {"runtime": record.runtime}
        )
        yield from comparing.image_differences(manifest.record.images, record.images)
        yield from confinement.withheld(recorded, self.request)
        yield from (f"a secret is masked in {name}" for name in manifest.redacted)


def _list(heading: str, items: Iterable[str]) -> None:
    if lines := [f"  {item}" for item in items]:
        _say("\n".join([heading, *lines]))


def _say(text: str) -> None:
    """The bundle's words must not steer the terminal."""
    print(mask_urls(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text)), flush=True)
