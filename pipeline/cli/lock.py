"""`pipeline lock`: resolve everything once, and write down what came of it."""

import argparse
from functools import partial

from msgspec.structs import replace

from pipeline.common.errors import ConfigError, suggest
from pipeline.common.progress import Progress
from pipeline.execution import runner
from pipeline.execution.state import Run
from pipeline.model.flags import Flags, add_project_flag
from pipeline.model.plan import Plan
from pipeline.model.project import Project
from pipeline.planning import lockfile
from pipeline.planning.jobs import with_needs
from pipeline.planning.loading import find
from pipeline.planning.planner import applicable_sessions, make_target
from pipeline.reports.aside import Aside
from pipeline.storage.files import write_atomically
from pipeline.storage.store import Store


def configure(parser: argparse.ArgumentParser) -> None:
    add_project_flag(parser)
    parser.add_argument("--target", action="append", help="lock only this target, and keep the others' entries")
    parser.add_argument("--upgrade", action="store_true", help="build the images anew, to get the newest packages")


def run(arguments: argparse.Namespace) -> int:
    project = find(arguments.config)
    config = project.config
    targets = arguments.target or list(config.targets)
    for name in targets:
        if name not in config.targets:
            raise ConfigError(f"--target: unknown target {name!r}. {suggest(name, config.targets)}")
    sessions = [f"image-{name}" for name in targets]
    sessions += [s for name in targets for s in applicable_sessions(make_target(name, project, Flags()), project)]

    for building in (True, False):
        plan = partial(_plan, sessions, building)
        refresh = arguments.upgrade and building
        outcome = runner.execute(
            project, ["lock"], Flags(), plan, Aside(), explain=not building, refresh_images=refresh
        )
        if outcome.run is None or outcome.record.exit_code:
            return outcome.record.exit_code
    assert outcome.run is not None
    lock = (lockfile.read_lock(project.root) if arguments.target else None) or lockfile.Lock()
    _fill(lock, outcome.run, project)
    write_atomically(project.root / lockfile.NAME, lockfile.encode(lock))
    print(f"Wrote {lockfile.NAME}: {len(lock.sources)} sources, {len(lock.images)} images")
    return 0


def _plan(sessions: list[str], building: bool, project: Project, store: Store, progress: Progress) -> Plan:
    """Only a built wheel says what it depends on. So the steps that make wheels run, and then all are resolved."""
    plan = runner.planner(sessions, Flags(), lock=False)(project, store, progress)
    making = {
        f"{name}-{job.target}"
        for job in plan.jobs
        for name in with_needs([job.name] if job.step.has_build_requirements() else job.install, project.config)
    }
    jobs = [replace(job, cache=True) for job in plan.jobs if job.id in making]
    others = [replace(job, needs=job.install, downloads=()) for job in plan.jobs if job.id not in making]
    return replace(plan, jobs=tuple(jobs if building else jobs + others))


def _fill(lock: lockfile.Lock, run: Run, project: Project) -> None:
    for target, sources in run.sources.items():
        for name, source in sources.items():
            asked = lockfile.source_request(project.config.sources[name].url, run.plan.targets[target].sources[name])
            lock.sources[name] = lockfile.LockedSource(asked, source.repositories[0].commit)
    for name, image in run.images.items():
        system = {package: version for package, version in image.packages.items() if not package.startswith("pip:")}
        lock.images[name] = lockfile.LockedImage(
            lockfile.image_request(run.plan.images[name]), image.base, image.pins, system
        )
    for job in run.plan.jobs:
        lock.wheels.pop(job.id, None)
    lock.wheels |= {job: pins for job, pins in run.wheel_pins.items() if pins}
