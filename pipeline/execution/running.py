"""The StepContext: one step in its workspace."""

import posixpath
import signal
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from threading import Event, Lock

from pipeline.common.errors import MachineError, PipelineError, TransientError, WorkFailed
from pipeline.common.locations import ROOT
from pipeline.common.progress import NETWORK_FAULT
from pipeline.devices.base import Gpu
from pipeline.execution import secrets, wheelhouse
from pipeline.execution.step_files import Layout
from pipeline.execution.workspace import Workspace
from pipeline.model.plan import Job
from pipeline.model.trees import Entry, Tree, digest_of
from pipeline.planning.variables import download_path, job_variables
from pipeline.runtimes.base import NO_DEVICE, Command, Exit
from pipeline.steps.context import BASH, Output
from pipeline.storage.files import open_inside, real_folder, remove, write_atomically
from pipeline.storage.folders import fingerprint
from pipeline.storage.pruning import COMPILER_SHARE
from pipeline.storage.results import BuildRequirements

_JOBS = ("PIPELINE_JOBS", "MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL")


class RunningStep:
    def __init__(self, workspace: Workspace, job: Job, layout: Layout, wheels: Tree) -> None:
        self._workspace = workspace
        self._run = run = workspace.run
        self._layout = layout
        self._known_wheels = wheels
        self._preparing = Lock()
        self._prepared = False
        self._deadline = time.monotonic() + (job.step.timeout or float("inf"))
        self._dependencies: Tree = {}
        self.required: list[BuildRequirements] = []
        self.was_killed = False
        self.last_command: Command | None = None

        self.plan, self.job = run.plan, job
        self.variables: Mapping[str, object] = job_variables(job, run.plan.targets[job.target], run.plan.downloads)
        self.findings = workspace.work.record.findings
        self.cpus = workspace.work.cpus
        self.root = root = workspace.root
        self.src, self.workdir = root / job.src, root / job.workdir
        self.kept: Sequence[Path] = [self.workdir / folder for folder in job.step.keep]
        self.build, self.out, self.scratch = root / "build", root / "out", root / "scratch"
        self.needed: Mapping[str, Path] = {name: root / "steps" / name for name in job.needs}
        self.wheels = [root / path for path in wheels]
        self.memory = real_folder(run.state, f"memory/{job.id}")

    def furnish(self) -> None:
        """Give the workspace its files, mounts and variables."""
        workspace, run, job, step = self._workspace, self._run, self.job, self.job.step
        self._layout.place_files()
        workspace.begin(step.package)
        if job.needs:
            workspace.mount(self.root / "steps", "steps")
        for name in job.downloads:
            workspace.mount(run.downloads[name], download_path(name, run.plan.downloads[name]))
        for name, path in job.mounts.items():
            workspace.mount(Path(path), f"mounts/{name}")
        if step.network:
            workspace.connect(run.plan.images[job.image], proxy=bool(step.proxy))
        if not secrets.values([step]):  # What is compiled with a secret at hand stays out of the shared cache.
            workspace.mount(real_folder(run.store.folder, "ccache"), "shared-ccache", writable=True)
        ccache = {
            "CCACHE_DIR": f"{ROOT}/{'ccache' if secrets.values([step]) else 'shared-ccache'}",
            "CCACHE_STATSLOG": f"{ROOT}/scratch/ccache.log",
            "CCACHE_COMPILERCHECK": "content",
            "CCACHE_TEMPDIR": f"{ROOT}/scratch",
            "CCACHE_MAXSIZE": f"{max(run.cache_limit // COMPILER_SHARE >> 10, 1)}Ki",
        }
        workspace.set(ccache | dict.fromkeys(_JOBS, str(self.cpus)) | job.env)
        secrets.hand_over(step, workspace)
        device = run.plan.targets[job.target].device
        workspace.template = replace(workspace.template, workdir=job.workdir, memory=step.memory, device=device)

    def prepare(self) -> None:
        with self._preparing:
            if not self._prepared:
                with self._off_the_clock():
                    self._install()
                    self._layout.check_out()
                self._prepared = True

    @contextmanager
    def _off_the_clock(self) -> Iterator[None]:
        """For our own work. The step's timeout, and the search for a failure's cause, are about the user's."""
        began = time.monotonic()
        yield
        self._workspace.work.log.tail = ""
        self._deadline += time.monotonic() - began

    def _install(self) -> None:
        if not self.wheels:
            return remove(self.root / "venv")
        run, job = self._run, self.job
        names = [str(path.relative_to(self.root)) if path.is_relative_to(self.root) else "" for path in self.wheels]
        wheels = {
            name or f"wheelhouse/{path.name}": self._known_wheels.get(name) or Entry("file", run.store.add_file(path))
            for name, path in zip(names, self.wheels, strict=True)
        }
        self._dependencies = wheelhouse.dependencies(run, self._workspace.work, job, wheels)
        wheels |= {f"wheelhouse/{name}": entry for name, entry in self._dependencies.items()}
        how = {"isolated": job.step.isolated(), "from_image": job.step.image_packages(), "check": True}
        self._make_environment("venv", wheels, how, "installing the wheels")

    def require(self, requirements: Sequence[str]) -> str:
        self.prepare()
        workspace, asked = self._workspace, tuple(dict.fromkeys(requirements))
        with self._off_the_clock():
            found, pins = wheelhouse.resolve(self._run, workspace.work, self.job, self._known_wheels, asked)
            if not self.required or pins != self.required[-1].pins:
                wheels = {f"wheelhouse/{n}": entry for n, entry in found.items() if self._dependencies.get(n) != entry}
                workspace.template = replace(workspace.template, environments=("venv",))
                if wheels:
                    # One folder for each call, so that the next run finds each as it needs it.
                    folder = f"requirements/{len(self.required)}"
                    how = {"isolated": False, "from_image": (), "check": False, "above": bool(self.wheels)}
                    self._make_environment(folder, wheels, how, "installing the build requirements")
                    workspace.template = replace(workspace.template, environments=("venv", folder))
        self.required.append(BuildRequirements(asked, pins))
        return digest_of(pins)

    def _make_environment(self, folder: str, wheels: Tree, how: Mapping[str, object], doing: str) -> None:
        """An environment that holds these very wheels, untouched, is kept, and so are its headers' timestamps."""
        workspace = self._workspace
        venv = real_folder(self.root, posixpath.dirname(folder)) / posixpath.basename(folder)
        seal = workspace.private / folder.replace("/", "-")

        def state() -> str:
            content = fingerprint(venv, lambda path: path.endswith("__pycache__"))
            return digest_of([wheels, workspace.template.image.id, how, content])

        if venv.is_symlink() or not seal.exists() or seal.read_text() != state():
            remove(venv)
            house = workspace.folder("wheelhouse")
            house.sync({p.removeprefix("wheelhouse/"): e for p, e in wheels.items() if p.startswith("wheelhouse/")})
            workspace.call("wheels", "install", {"folder": folder, "wheels": list(wheels), **how}, doing)
            remove(house.root)
            seal.write_text(state())

    def fetch(self, argv: Sequence[str], doing: str, *, env: Mapping[str, str], workdir: Path) -> None:
        workspace, step = self._workspace, self.job.step

        def attempt() -> None:
            workspace.work.log.tail = ""
            if not workspace.execute(command).ok:
                failure = workspace.failure(f"{doing} failed")
                raise TransientError(str(failure)) if NETWORK_FAULT.search(workspace.work.log.tail) else failure

        with self._off_the_clock(), workspace.changed_for_a_while():
            workspace.connect(self.plan.images[self.job.image], proxy=bool(step.proxy))
            template, hidden = workspace.template, (*step.secrets, *step.secret_files)
            command = replace(
                template,
                argv=argv,
                env={name: value for name, value in {**template.env, **env}.items() if name not in hidden},
                mounts=[mount for mount in template.mounts if not mount.target.startswith("secrets/")],
                workdir=str(workdir.relative_to(self.root)),
            )
            workspace.work.progress.retrying(attempt)

    def inside(self, path: Path) -> str:
        return f"{ROOT}/{path.relative_to(self.root)}"

    def log(self, text: str) -> None:
        self._workspace.work.log(text)

    def mask(self, text: str) -> str:
        return self._run.masker(text)

    def stored(self, digest: str) -> bytes:
        return self._run.store.read(digest)

    def write_back(self, path: str, data: bytes) -> None:
        write_atomically(self._run.checkout / path, data)

    def gpus(self, at_least: int, at_most: int | None = None) -> AbstractContextManager[Sequence[Gpu]]:
        from pipeline.devices.leases import lease

        return lease(self.plan.targets[self.job.target].device, at_least, at_most, self._run.cancelled, self.log)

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
    ) -> Exit:
        self.prepare()
        template = self._workspace.template
        where = str(workdir.relative_to(self.root)) if workdir else template.workdir
        command = replace(template, argv=argv, env={**template.env, **(env or {})}, workdir=where, gpus=gpus)
        left, first_words = self._deadline - time.monotonic(), ""

        def watched(text: str) -> None:
            nonlocal first_words
            first_words += text[: 2000 - len(first_words)]
            (output or self._workspace.work.log.write_masked)(text)

        ended = self._workspace.execute(command, watched, min(left, timeout or left), stop)
        if not ended.ok:
            self.last_command = command
        if ended.timed_out and time.monotonic() >= self._deadline:
            self.was_killed = True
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
        if not ended.ok:
            self.was_killed = ended.out_of_memory or ended.code == 128 + signal.SIGKILL
            raise self._failure(ended)

    def _failure(self, ended: Exit) -> PipelineError:
        step = self.job.step
        if ended.out_of_memory:
            limit = f": its limit is {step.memory >> 20} MiB" if step.memory else ""
            return WorkFailed(f"killed for using too much memory{limit}")
        what = f"exited with code {ended.code}"
        with suppress(ValueError):
            what += f" ({signal.Signals(ended.code - 128).name})"
        failure = self._workspace.failure(what)
        if not step.network and self.plan.runtime != "host" and NETWORK_FAULT.search(self._workspace.work.log.tail):
            return type(failure)(f"{failure}\nThis step has no network. If it needs one, set `network = true`.")
        return failure

    def compiler_cache(self) -> tuple[int, int] | None:
        """Hits and misses."""
        with suppress(OSError, WorkFailed), open_inside(self.root, self.scratch / "ccache.log") as file:
            counts = Counter(line.strip() for line in file if not line.startswith(b"#"))
            hits = counts[b"direct_cache_hit"] + counts[b"preprocessed_cache_hit"]
            return (hits, counts[b"cache_miss"]) if hits or counts[b"cache_miss"] else None
        return None
