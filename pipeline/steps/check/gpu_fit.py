"""Fails a step before it uses a GPU that cannot run its wheels, or whose driver is too old."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from pipeline import devices
from pipeline.common.errors import MachineError, WorkFailed
from pipeline.devices import cuda
from pipeline.devices.base import Capability, Gpu


class _Contents(NamedTuple):
    wheel: str
    toolkits: set[int]
    """The major versions of the CUDA runtimes that it links to."""
    code: str
    unfit: set[str]
    """The architectures on which none of its kernels runs."""


class GpuFit:
    def __init__(self, toolkit: str | None, scratch: Path) -> None:
        self._toolkit, self._scratch = toolkit, scratch
        self._fitting: set[Gpu] = set()
        self._lock = Lock()

    def require(self, gpus: Mapping[Gpu, str], wheels: Sequence[Path]) -> None:
        """Each GPU comes with what its probe printed."""
        with self._lock:
            new = {
                gpu: devices.get(gpu.device).capability(gpu, probed)
                for gpu, probed in gpus.items()
                if gpu not in self._fitting
            }
            known = {gpu: found for gpu, found in new.items() if found.architecture or found.driver}
            architectures = {found.architecture for found in known.values() if found.architecture}
            contents = [self._read(wheel, architectures) for wheel in wheels] if known else []
            for gpu, found in known.items():
                self._require_driver(found, contents)
                if each := next((each for each in contents if found.architecture in each.unfit), None):
                    raise WorkFailed(
                        f"none of the GPU code in {each.wheel} runs on this {gpu.name}, whose architecture is "
                        f"{found.architecture}. The wheel has {each.code}. "
                        f"Add {found.architecture} to the target's `archs`."
                    )
            self._fitting.update(new)

    def _require_driver(self, found: Capability, contents: Sequence[_Contents]) -> None:
        if not (driver := found.driver):
            return
        needs = [(min(each.toolkits), each.wheel) for each in contents if each.toolkits]
        if self._toolkit:
            needs.append((int(self._toolkit.partition(".")[0]), "the target"))
        for major, user in needs:
            oldest = cuda.OLDEST_DRIVERS.get(major, 0)
            if int(driver.partition(".")[0]) < oldest and (found.newest_toolkit or 0) < major:
                raise MachineError(
                    f"{user} uses CUDA {major}, which needs NVIDIA driver {oldest} or later, and this machine has "
                    f"{driver}. Update the driver, build with an older toolkit, or on a data-centre GPU give the image "
                    "NVIDIA's forward-compatibility package."
                )

    def _read(self, wheel: Path, architectures: set[str]) -> _Contents:
        from pipeline.steps.check.formats import device_code
        from pipeline.steps.check.formats.base import Malformed
        from pipeline.steps.check.packages import open_package
        from pipeline.steps.check.static.gpu_support import runs_on

        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            binaries = open_package(wheel, Path(folder)).binaries
            try:
                units = [unit for each in binaries for unit in device_code.units(each) if unit.has_kernels]
            except Malformed as error:
                raise WorkFailed(f"a library of {wheel.name} cannot be read: {error}") from None
        runtimes = (
            re.fullmatch(r"libcudart[-\w]*\.so\.(\d+)[.\d]*", name) for each in binaries for name in each.needed
        )
        kinds = {
            "machine code": {a for u in units for a in u.sass | u.offload},
            "PTX": {a for u in units for a in u.ptx},
        }
        return _Contents(
            wheel.name,
            {int(match[1]) for match in runtimes if match},
            " and ".join(f"{kind} for {', '.join(sorted(archs))}" for kind, archs in kinds.items() if archs),
            {gpu for gpu in architectures if units and not any(runs_on(unit, gpu) for unit in units)},
        )
