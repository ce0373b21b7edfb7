"""One replay, from the bundle to the verdict. It writes only below .pipeline/replay."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from pipeline.common.locations import cache_folder
from pipeline.common.masking import mask_urls
from pipeline.common.network import host_network
from pipeline.common.progress import Progress
from pipeline.execution import runner
from pipeline.execution.compiling import compiler_cache
from pipeline.execution.recording import bundle, hardware
from pipeline.execution.state import Imported, Invocation, Prepared
from pipeline.execution.workspaces import secrets
from pipeline.model.config.cache import Cache
from pipeline.model.config.devices import register_devices
from pipeline.model.flags import Flags
from pipeline.model.ids import StepId
from pipeline.model.plan import Job, Plan
from pipeline.model.runtime_type import runtime_type
from pipeline.replay import comparison, host_variables, permissions
from pipeline.replay.bundle_lookup import FoundBundle, find_bundle
from pipeline.replay.clone import Clone, find_clone
from pipeline.replay.edits import with_edits
from pipeline.replay.failed_steps import plan_for_failures, unchanged_needs, without_unused_upstreams
from pipeline.replay.fetching import Fetcher
from pipeline.replay.needed_results import ResultFinder
from pipeline.replay.options import ReplayOptions
from pipeline.replay.runtime import ReplayRuntime
from pipeline.replay.validation import validate_bundle
from pipeline.reports.live import open_console
from pipeline.runtimes import open_runtime
from pipeline.storage import archive
from pipeline.storage.files import file_digest, remove
from pipeline.storage.locks import locked, locked_if_free
from pipeline.storage.remote.bucket import Bucket, configured_bucket
from pipeline.storage.run_folders import state_folder
from pipeline.storage.store import Store

_KEPT = 3
_WHAT = "a bundle of nox-pipeline"


def replay(given: str, job: str | None, config: Path | None, options: ReplayOptions) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        path = (found := find_bundle(given, job, find_clone(config).root, Path(scratch))).path
        manifest = archive.read_manifest(path, bundle.Manifest, bundle.VERSION, _WHAT)
        clone = find_clone(config, prefix if archive.is_plain_path(prefix := manifest.plan.project.prefix) else "")
        register_devices(clone.devices(), clone.root)
        validate_bundle(manifest)
        with _own_folder(clone, file_digest(path)[:12]) as folder:
            archive.read_content(path, store := Store(folder / "cache"), _WHAT)
            return _Replay(manifest, found, clone, options, folder, store).run()


@contextmanager
def _own_folder(clone: Clone, name: str) -> Iterator[Path]:
    """Each bundle has its own folder, so no bundle sees another's files."""
    state = state_folder(clone.root)
    with locked(state / "locks" / f"replay-{name}"):
        (folder := state / "replay" / name).mkdir(parents=True, exist_ok=True)
        folder.touch()
        with locked(state / "locks/replays"):
            for old in sorted(folder.parent.iterdir(), key=lambda each: each.stat().st_mtime)[:-_KEPT]:
                with locked_if_free(state / "locks" / f"replay-{old.name}") as free:
                    if free:
                        remove(old)
        yield folder


@dataclass
class _Replay:
    manifest: bundle.Manifest
    found: FoundBundle
    clone: Clone
    options: ReplayOptions
    folder: Path
    store: Store

    def run(self) -> int:
        manifest, options = self.manifest, self.options
        users_cache, remote = None, None
        if options.allow_credentials or not options.allow_network:  # Or else a stranger's code could send them away.
            settings = next((config.cache for config in self.clone.configs), Cache())
            users_cache, remote = Store(cache_folder(create=False)), configured_bucket(settings, writable=False)
        recorded, imported = self._gather(users_cache, remote)
        plan = permissions.restrict(recorded, options, manifest.wheel_pins)
        flags = Flags(runtime=plan.runtime, keep_going=True, shell_on_failure=options.shell)
        network = host_network() if options.allow_credentials else host_network().without_credentials()
        masker, store, root = secrets.masker((job.step for job in plan.jobs), network), self.store, self.clone.root
        in_container = runtime_type(plan.runtime).in_container
        runtime = (
            ReplayRuntime(store, network, plan, manifest.record.images, self.clone, options)
            if in_container
            else open_runtime(plan.runtime, store, network)
        )
        # On the host, nothing could make the user's compiler cache read-only.
        ccache = compiler_cache.link_entries(users_cache, store) if users_cache and in_container else None
        invocation = Invocation(
            sessions=plan.sessions,
            flags=flags,
            mode="replay",
            state=self.folder,
            store=store,
            network=network,
            masker=masker,
            remote=remote,
            borrowed_ccache=ccache,
        )
        prepared = Prepared(
            plan=plan,
            runtimes={plan.runtime: runtime},
            masker=masker,
            checkout=root,
            tree=root,
            imported=imported,
            wheelhouses=manifest.wheelhouses,
        )
        outcome = runner.execute(invocation, lambda _: nullcontext(prepared), open_console())
        ran = [job for job in recorded.jobs if job.id not in imported]
        if differences := list(self._differences(ran, outcome)):
            _print("\n  ".join(["Differences from the recorded run:", *differences]))
        code, lines = comparison.conclude(manifest.record, outcome.record)
        _print("\n".join(lines))
        return code

    def _gather(self, users_cache: Store | None, remote: Bucket | None) -> tuple[Plan, dict[StepId, Imported]]:
        """The plan to run, with all that it reads in the store, and the steps whose recorded results were found."""
        manifest, options, store, progress = self.manifest, self.options, self.store, Progress(_print)
        recorded = plan_for_failures(manifest.plan, manifest.record, only_failed=options.only_failed)
        recorded = host_variables.filled_in(recorded, self.clone, options)
        _print(f"replaying {', '.join(recorded.sessions)} of the run {manifest.record.id}")
        fetcher = Fetcher(manifest, self.clone, options, store, progress)
        fetcher.complete_files(recorded)
        plan = with_edits(recorded, manifest, self.clone, store, _print) if options.edits else recorded
        finder = ResultFinder(manifest, self.found, options.imports, users_cache, remote, store, progress)
        imported = finder.find(plan, unchanged_needs(recorded, plan))
        with_history = any(job.step.git for job in plan.jobs if job.id not in imported)
        return fetcher.fetch_upstreams(without_unused_upstreams(plan, imported), with_history=with_history), imported

    def _differences(self, ran: list[Job], outcome: runner.Outcome) -> Iterator[str]:
        manifest, record = self.manifest, outcome.record
        here = hardware.describe(target.device for target in manifest.plan.targets.values())
        runtimes = ", ".join(dict.fromkeys(manifest.plan.runtime_of(job.image) for job in ran)) or manifest.plan.runtime
        yield from comparison.differences(manifest.hardware | {"runtime": runtimes}, here | {"runtime": record.runtime})
        yield from comparison.image_differences(manifest.record.images, record.images)
        if outcome.run:
            yield from comparison.pin_differences(manifest.wheel_pins, outcome.run.outputs.wheel_pins)
        yield from comparison.result_differences(manifest.record, record)
        yield from permissions.withheld(ran, self.options)
        yield from host_variables.differences(ran)
        yield from (f"a secret is masked in {name}" for name in manifest.redacted)


def _print(text: str) -> None:
    """Print without control characters, which a bundle could use to control the terminal."""
    print(mask_urls(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text)), flush=True)
