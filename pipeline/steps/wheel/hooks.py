"""Calling the build backend's hooks in the container: the host's side of `agent/wheel_hooks.py`."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from pipeline import devices
from pipeline.common.errors import WorkFailed
from pipeline.steps.context import AGENT, StepContext
from pipeline.steps.wheel.build_system import BuildSystem, check_requirements
from pipeline.steps.wheel.settings import WheelStep
from pipeline.storage.files import open_inside, remove


class Observed(msgspec.Struct):
    """What a hook returned, and what was seen while it ran."""

    requirements: list[str] = []
    wheel: str = ""
    torch: str | None = None
    torch_toolkit: str | None = None
    asked_for_gpu: str | None = None
    """The file that asked PyTorch for a GPU, and was told that there is none."""


class Backend:
    def __init__(self, context: StepContext, step: WheelStep, system: BuildSystem, env: Mapping[str, str]) -> None:
        self._context, self._step, self._system, self._env = context, step, system, env

    def dynamic_requirements(self) -> list[str]:
        found = self._call("requires").requirements
        check_requirements(found, f"the build backend {self._system.build_backend}")
        return found

    def build(self) -> tuple[Path, Observed]:
        observed = self._call("build")
        wheel = self._context.out / Path(observed.wheel).name
        if wheel.suffix != ".whl" or wheel.is_symlink() or not wheel.is_file():
            raise WorkFailed(f"the build backend said that it built {observed.wheel!r}, but wrote no such wheel")
        return wheel, observed

    def _call(self, hook: str) -> Observed:
        context = self._context
        remove(answer := context.scratch / "hook.json")
        argv = ["python", "-u", f"{AGENT}/wheel_hooks.py", hook, context.inside(answer), *self._arguments()]
        context.call(argv, env=self._env, workdir=context.workdir / self._step.package_dir)
        with suppress(OSError, msgspec.DecodeError), open_inside(context.root, answer) as file:
            return msgspec.json.decode(file.read(), type=Observed)
        raise WorkFailed(f"the build backend {self._system.build_backend} ended without an answer")

    def _arguments(self) -> Iterator[str]:
        yield f"--backend={self._system.build_backend}"
        yield from (f"--backend-path={path}" for path in self._system.backend_path)
        for key, values in self._step.config_settings.items():
            assert isinstance(values, tuple)
            yield from (f"--setting={key}={value}" for value in values)
        target = self._context.inputs.target
        if build := devices.get(target.device).BUILD:
            yield f"--gpu-module={build.torch_module}"
            if self._step.assume_gpu:
                yield "--assume-gpu"
            if build.torch_attribute:
                yield from (f"--torch-attribute={build.torch_attribute}", f"--compiler={build.compiler}")
                yield f"--toolkit={target.toolkit or ''}"
