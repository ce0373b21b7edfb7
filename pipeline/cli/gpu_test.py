"""`pipeline doctor --gpu`: compiles a kernel and runs it on each GPU, as a step of the project would."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from threading import Event

from pipeline import devices
from pipeline.common.errors import MachineError
from pipeline.common.locations import ROOT, cache_folder
from pipeline.common.network import host_network
from pipeline.common.progress import Progress
from pipeline.common.registry import RUNTIMES
from pipeline.devices.base import Gpu
from pipeline.devices.health import NOT_PROBED
from pipeline.devices.leases import lease
from pipeline.imaging.rendering import make_recipe
from pipeline.imaging.request import read_request
from pipeline.model.config.base import Tools
from pipeline.model.config.file import Config, Target
from pipeline.model.project import Project
from pipeline.runtimes import open_runtime
from pipeline.runtimes.base import Command, Mount, Runtime, probe_failure
from pipeline.sources.snapshot import snapshot
from pipeline.steps.context import BASH
from pipeline.storage.store import Store

_SECONDS = 300


def try_each(name: str, project: Project | None, asked_runtime: str | None) -> Iterator[tuple[Gpu, bool, str]]:
    """Each GPU of the device, whether it passed, and what it said. The image is that of the device's first target."""
    device, store = devices.get(name), Store(cache_folder())
    progress = Progress(lambda text: print(text.rstrip(), file=sys.stderr))
    own = [each for each, target in project.config.targets.items() if target.device == name] if project else []
    if project and own:
        config, target, root, files = project.config, own[0], project.root, snapshot(project, store).files
    else:
        config, target, root, files = Config(targets={name: Target(device=name)}), name, Path.cwd(), {}
    recipe = make_recipe(read_request(config, target, Tools(), files, store, root, root), store)
    env = {"PIPELINE_ROOT": ROOT, "HOME": ROOT, "CCACHE_DISABLE": "1"}
    env |= device.build_environment(config.targets[target].archs)
    runtime_name = asked_runtime or config.targets[target].runtime or RUNTIMES.default
    with closing(open_runtime(runtime_name, store, host_network())) as runtime:
        image, count = runtime.image(recipe, progress)[0], len(device.find())
        with lease(name, count, count, Event(), progress.log) as gpus:
            for gpu in gpus:
                if not (script := device.kernel_script(gpu)):
                    yield gpu, False, "nothing tests it. Give the device a `probe`."
                    continue
                with store.temporary() as folder:
                    folder.mkdir()
                    mounts = [Mount(root, "src")] if own else []
                    command = Command(
                        argv=[*BASH, script],
                        image=image,
                        root=folder,
                        env=env,
                        device=name,
                        gpus=[gpu],
                        mounts=mounts,
                        workdir="src" if own else "",
                    )
                    yield gpu, *_outcome(runtime, command)


def _outcome(runtime: Runtime, command: Command) -> tuple[bool, str]:
    output, deadline = bytearray(), time.monotonic() + _SECONDS
    try:
        ended = runtime.run(command, output.extend, lambda: time.monotonic() > deadline)
    except MachineError as error:
        return False, str(error)
    printed = output.decode(errors="replace").strip()
    if not ended.ok:
        return False, probe_failure(replace(ended, timed_out=ended.stopped), printed)
    return NOT_PROBED not in printed, printed.rpartition("\n")[2] or "its probe passed"
