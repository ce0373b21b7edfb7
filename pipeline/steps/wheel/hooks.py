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
from pipeline.storage.files import read_inside, remove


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
        self._context, self._step, self._system, self.env = context, step, system, env
        self.name, self.package = system.build_backend, context.workdir / step.package_dir
        self._answer = context.scratch / "hook.json"

    def dynamic_requirements(self) -> list[str]:
        found = self._call("requires").requirements
        check_requirements(found, f"the build backend {self.name}")
        return found

    def build(self) -> tuple[Path, Observed]:
        observed = self._call("build")
        wheel = self._context.out / Path(observed.wheel).name
        if wheel.suffix != ".whl" or wheel.is_symlink() or not wheel.is_file():
            raise WorkFailed(f"the build backend said that it built {observed.wheel!r}, but wrote no such wheel")
        return wheel, observed

    def command(self, hook: str) -> list[str]:
        return ["python", "-u", f"{AGENT}/wheel_hooks.py", hook, self._context.inside(self._answer), *self.options()]

    def _call(self, hook: str) -> Observed:
        remove(self._answer)
        self._context.call(self.command(hook), env=self.env, workdir=self.package)
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(read_inside(self._context.root, self._answer), type=Observed)
        raise WorkFailed(f"the build backend {self.name} ended without an answer")

    def options(self) -> Iterator[str]:
        """What tells the agent of the backend and its settings."""
        yield f"--backend={self.name}"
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
