"""The StepContext: one step in its workspace."""

import os
import signal
import time
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from threading import Event, Lock
from typing import Any

import msgspec

from pipeline import devices
from pipeline.common.errors import ConfigError, MachineError, PipelineError, TransientError, WorkFailed
from pipeline.common.locations import ROOT
from pipeline.common.progress import NETWORK_FAULT
from pipeline.devices.base import Gpu
from pipeline.devices.health import NOT_PROBED, Health
from pipeline.execution.compiling import compile_limits, compiler_cache
from pipeline.execution.compiling.build_watch import BuildWatch
from pipeline.execution.preparing import lasting_caches
from pipeline.execution.preparing.environments import Environments
from pipeline.execution.preparing.step_files import StepFiles
from pipeline.execution.workspaces import secrets
from pipeline.execution.workspaces.workspace import Workspace
from pipeline.model.build_record import BuildRecord
from pipeline.model.inputs import StepInputs
from pipeline.model.plan import Job
from pipeline.model.trees import Tree
from pipeline.runtimes.base import NO_DEVICE, Command, Exit, probe_failure
from pipeline.steps.context import BASH, Output
from pipeline.storage import ownership
from pipeline.storage.files import real_folder

_TERMINAL = Lock()
_PROBE_SECONDS = 180


class RunningStep:
    def __init__(self, workspace: Workspace, job: Job, inputs: StepInputs, wheels: Tree) -> None:
        """`job` gives the step's limits, and says where this machine has its image and its mounts."""
        self.workspace, self.files = workspace, StepFiles(workspace, inputs)
        self.build_folders = self.files.build_folders
        self._run = run = workspace.run
        self._preparing = Lock()
        self._prepared = False
        self._deadline = time.monotonic() + (job.step.timeout or float("inf"))
        self.environments = Environments(workspace, job, wheels)
        self.cacheable = True
        self.last_command: Command | None = None
        self.gpu_health = Health(self._probe, self.log)

        self.job, self.inputs, self.seed = job, inputs, run.plan.selection.seed
        self.project_paths: Container[str] = run.plan.project.files
        self.findings = workspace.task.record.findings
        self.cpus, self.in_container = workspace.task.cpus, workspace.in_container
        self.root = root = workspace.root
        self.src, self.workdir = root / inputs.src, root / inputs.workdir
        self.kept: Sequence[Path] = [root / folder for folder in inputs.kept]
        self.build, self.out, self.scratch = root / "build", root / "out", root / "scratch"
        self.needed: Mapping[str, Path] = {name: root / "steps" / name for name in inputs.needed}
        self.mounts: Mapping[str, Path] = {name: Path(job.mounts[name]) for name in inputs.mounts}
        self.downloads: Mapping[str, Path] = {name: run.outputs.downloads[name] for name in inputs.downloads}
        self.watch = BuildWatch(workspace)
        self.wheels = [root / path for path in wheels]
        self.memory = real_folder(run.state, f"memory/{job.id}")

    def set_up(self) -> None:
        """Give the workspace its files, mounts and variables."""
        workspace, run, inputs, step = self.workspace, self._run, self.inputs, self.inputs.settings
        with self._off_the_clock():
            self.files.place_files()
        workspace.begin(step.package)
        if inputs.needed:
            workspace.mount(self.root / "steps", "steps")
        for name, (path, _) in inputs.downloads.items():
            workspace.mount(self.downloads[name], path)
        for name, folder in self.mounts.items():
            workspace.mount(folder, f"mounts/{name}")
        if step.network:
            workspace.connect(run.plan.images[self.job.image], proxy=bool(step.proxy))
        # What is compiled with a secret at hand stays out of the shared cache.
        compiler_cache.set_up(workspace, shared=not inputs.secrets)
        workspace.set(compile_limits.set_up(workspace, self.job.step, inputs.env.get("MAX_JOBS", "")) | inputs.env)
        lasting_caches.hand_over(step, workspace)
        secrets.hand_over(step, workspace)
        memory, device = self.job.step.memory, inputs.target.device
        workspace.template = replace(workspace.template, workdir=inputs.workdir, memory=memory, device=device)

    def prepare(self) -> None:
        with self._preparing:
            if not self._prepared:
                with self._off_the_clock(), self.build_folders.removing_the_old_one():
                    self.environments.install(self.wheels)
                    self.files.check_out()
                self._prepared = True

    @contextmanager
    def _off_the_clock(self) -> Iterator[None]:
        """For our own work. The step's timeout, and the search for a failure's cause, are about the user's."""
        began = time.monotonic()
        yield
        self.workspace.task.log.tail = ""
        self._deadline += time.monotonic() - began

    def require(self, requirements: Sequence[str]) -> str:
        self.prepare()
        with self._off_the_clock():
            return self.environments.require(requirements)

    def fetch(self, argv: Sequence[str], doing: str, *, env: Mapping[str, str], workdir: Path) -> None:
        workspace, step = self.workspace, self.job.step

        def attempt() -> None:
            workspace.task.log.tail = ""
            if not workspace.execute(command).ok:
                failure = workspace.failure(f"{doing} failed")
                raise TransientError(str(failure)) if NETWORK_FAULT.search(workspace.task.log.tail) else failure

        with self._off_the_clock(), workspace.changed_for_a_while():
            workspace.connect(self._run.plan.images[self.job.image], proxy=bool(step.proxy))
            template, hidden = workspace.template, (*step.secrets, *step.secret_files)
            command = replace(
                template,
                argv=argv,
                env={name: value for name, value in {**template.env, **env}.items() if name not in hidden},
                mounts=[mount for mount in template.mounts if not mount.target.startswith("secrets/")],
                workdir=str(workdir.relative_to(self.root)),
            )
            workspace.task.progress.retrying(attempt)

    def inside(self, path: Path) -> str:
        return f"{ROOT}/{path.relative_to(self.root)}"

    def build_record(self, *, with_needed: bool = False) -> BuildRecord:
        own = self.watch.record(incremental=self.build_folders.reused)
        records = [self._run.build_record(need) for need in self.job.needed_ids] if with_needed else []
        return msgspec.structs.replace(own, compiles=tuple(each for one in (*records, own) for each in one.compiles))

    @property
    def watches_compiles(self) -> bool:
        return self.watch.works

    def log(self, text: str) -> None:
        self.workspace.task.log(text)

    def mask(self, text: str) -> str:
        return self._run.masker(text)

    def mask_test_id(self, test_id: str) -> str:
        return self._run.masker.in_test_id(test_id)

    def stored(self, digest: str) -> bytes:
        return self._run.store.read(digest)

    def write_back(self, path: str, data: bytes) -> None:
        if self._run.held_back is None:
            ownership.write_file(self._run.checkout / path, data, backups=self._run.state / ownership.BACKUPS)
        elif self._run.held_back.setdefault(path, data) != data:
            raise ConfigError(f"{path} is shared with a step that has other results. Give each its own file.")

    @contextmanager
    def gpus(self, at_least: int, at_most: int | None = None) -> Iterator[Sequence[Gpu]]:
        from pipeline.devices.leases import lease

        device, health = self.inputs.target.device, self.gpu_health
        with ExitStack() as stack:
            with self._off_the_clock():
                while True:
                    leased = lease(device, at_least, at_most, self._run.cancelled, self.log, health.set_aside)
                    if health.are_good(held := stack.enter_context(leased)):
                        break
                    stack.close()
                if held and self._gpu_fit:
                    self._gpu_fit.require({gpu: health.probed[gpu] for gpu in held}, self.wheels)
            yield held

    def _probe(self, gpu: Gpu) -> str:
        printed: list[str] = []
        script = devices.get(gpu.device).probe_script() or "true"
        command = replace(self.workspace.template, argv=[*BASH, script], workdir=self.inputs.src, gpus=[gpu])
        ended = self.workspace.execute(command, printed.append, _PROBE_SECONDS)
        if ended.out_of_memory:
            return f"{NOT_PROBED}the step's `memory` is too small for the probe"
        if not ended.ok:
            raise MachineError(probe_failure(ended, "".join(printed)))
        return "".join(printed)

    @cached_property
    def _gpu_fit(self) -> Any:
        target = self.inputs.target
        check = devices.get(target.device).FIT_CHECK
        return check and resolve_name(check)(target.toolkit, self.workspace.private)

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
        self.prepare()
        template = self.workspace.template
        where = str(workdir.relative_to(self.root)) if workdir else template.workdir
        command = replace(template, argv=argv, env={**template.env, **(env or {})}, workdir=where, gpus=gpus)
        if on_terminal:
            with self._off_the_clock(), _TERMINAL:
                self.workspace.task.progress.check()
                terminal = {"TERM": os.environ.get("TERM", "xterm")}
                return Exit(self.workspace.runtime.interact(replace(command, env={**command.env, **terminal})))
        left, first_words = self._deadline - time.monotonic(), ""

        def watched(text: str) -> None:
            nonlocal first_words
            first_words += text[: 2000 - len(first_words)]
            (output or self.workspace.task.log.write_masked)(text)

        recorded = replace(command, argv=self.watch.watched(argv)) if self.inputs.settings.COMPILES else command
        ended = self.workspace.execute(recorded, watched, min(left, timeout or left), stop)
        if not ended.ok:
            self.last_command = command
        if ended.timed_out and time.monotonic() >= self._deadline:
            self.build_folders.was_killed = True
            raise WorkFailed(f"timed out after {self.job.step.timeout:g} s")
        if gpus and ended.code == 125 and NO_DEVICE in first_words:
            raise MachineError(f"the GPUs did not reach the container: {first_words.partition(NO_DEVICE)[0].strip()}")
        return ended

    def shell(self, script: str, *, env: Mapping[str, str] | None = None) -> None:
        self.call([*BASH, script], env=env)

    def call(self, argv: Sequence[str], *, env: Mapping[str, str] | None = None, workdir: Path | None = None) -> None:
        self.prepare()
        with self.gpus(self.job.gpus, self.job.gpus) if self.job.gpus else nullcontext(()) as gpus:
            ended = self.run(argv, env=env, workdir=workdir, gpus=gpus)
            if not ended.ok and not self.gpu_health.are_good(gpus, again=True):
                raise MachineError(f"a GPU went bad while the step ran: {[*self.gpu_health.set_aside.values()][-1]}")
        if not ended.ok:
            self.build_folders.was_killed |= ended.out_of_memory or ended.code == 128 + signal.SIGKILL
            raise self._failure(ended)

    def _failure(self, ended: Exit) -> PipelineError:
        step = self.job.step
        # The engine also reports a kill that the build survived.
        if ended.out_of_memory and (ended.code == 128 + signal.SIGKILL or not compile_limits.survived_kills(self.root)):
            limit = f": its limit is {step.memory >> 20} MiB" if step.memory else ""
            return WorkFailed(f"killed for using too much memory{limit}{compile_limits.too_large(self.root)}")
        what = f"exited with code {ended.code}"
        with suppress(ValueError):
            what += f" ({signal.Signals(ended.code - 128).name})"
        failure = self.workspace.failure(what)
        if not isinstance(failure, WorkFailed):
            return failure
        if not step.network and self.in_container and NETWORK_FAULT.search(self.workspace.task.log.tail):
            return WorkFailed(f"{failure}\nThis step has no network. If it needs one, set `network = true`.")
        hidden = self._run.plan.project.files.keys() - self.inputs.files.keys()
        if named := min((path for path in hidden if f"/{path}" in str(failure)), default=None):
            lack = "its sdist lacks it" if step.sdist_step() else "this step's `inputs` leave it out"
            return WorkFailed(f"{failure}\nThe project has {named}, but {lack}.")
        return failure
