"""`pipeline lock`: resolve the sources, images and dependencies, and write their versions to pipeline.lock."""

import argparse
import os

from pipeline.common.progress import Progress
from pipeline.common.registry import RUNTIMES
from pipeline.execution.runner import run_project
from pipeline.execution.state import Run
from pipeline.model.flags import Flags, add_project_flag
from pipeline.model.ids import PROJECT, StepId
from pipeline.model.project import Project, errors_in_file
from pipeline.planning import lockfile
from pipeline.planning.choosing import targets_named
from pipeline.planning.graph import JobGraph
from pipeline.planning.loading import find
from pipeline.reports.stderr import StderrReporter
from pipeline.storage.ownership import BACKUPS, write_file


def configure(parser: argparse.ArgumentParser) -> None:
    add_project_flag(parser)
    parser.add_argument("--target", action="append", help="lock only this target, and keep the others' entries")
    parser.add_argument("--upgrade", action="store_true", help="rebuild the images, to get the newest packages")


def run(arguments: argparse.Namespace) -> int:
    project = find(arguments.config)
    config, sessions = project.config, list[str]()
    targets = targets_named("--target: ", arguments.target or [], config)
    graph = JobGraph(config, project.root, Flags(), os.environ, targets)
    with errors_in_file(project.root / project.file):
        # The steps that run once need every target, so --target leaves them out.
        for target in targets if arguments.target else (*targets, PROJECT):
            sessions += [str(StepId("image", target))] if target != PROJECT else []
            sessions += (str(job.id) for job in graph.jobs_of(target) if not job.skip)
    flags = Flags(runtime=RUNTIMES.default)  # The pins are those of the images, whichever runtime a step names.
    outcome = run_project(project, sessions, flags, StderrReporter(), "lock", refresh_images=arguments.upgrade)
    if outcome.run is None or outcome.exit_code:
        return outcome.exit_code
    lock = (lockfile.read_lock(project.root) if arguments.target else None) or lockfile.Lock()
    lock.version = lockfile.VERSION
    _fill(lock, outcome.run, project)
    write_file(project.root / lockfile.NAME, lockfile.encode(lock), backups=outcome.run.state / BACKUPS)
    print(f"Wrote {lockfile.NAME} (sources: {len(lock.sources)}, images: {len(lock.images)})")
    return 0


def _fill(lock: lockfile.Lock, run: Run, project: Project) -> None:
    for target, sources in run.outputs.sources.items():
        for name, source in sources.items():
            asked = lockfile.source_request(project.config.sources[name].url, run.plan.targets[target].sources[name])
            lock.sources[name] = lockfile.LockedSource(asked, source.repositories[0].commit)
    for name, image in run.outputs.images.items():
        system = {package: version for package, version in image.packages.items() if not package.startswith("pip:")}
        recipe = run.plan.images[name]
        base = run.runtime(name).base_to_lock(recipe, image, Progress(StderrReporter().note))
        lock.images[name] = lockfile.LockedImage(recipe.asked, base, image.pins, system)
    for job in run.plan.jobs:
        lock.wheels.pop(str(job.id), None)
    lock.wheels |= {str(job): pins for job, pins in run.outputs.wheel_pins.items() if pins}
