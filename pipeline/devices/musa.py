"""Moore Threads GPUs."""

import re
from collections.abc import Sequence
from functools import cache

from pipeline.common.errors import MachineError
from pipeline.devices.base import Device, EngineFacts, Gpu, GpuAssignment, GpuBuild, gpu_variables
from pipeline.devices.vendors import complaint, device_groups, kernel_script, run_tool, tool_output, visible

RUNTIME = "mthreads"

_ROW = re.compile(r"^(\d+) +([^|\n]*?) *\|", re.MULTILINE)
_LISTED = re.compile(r"^GPU (\d+) *:.*\(UUID *: *(\S+?) *\)", re.MULTILINE)
_ARCHITECTURE = re.compile(r"(?:mp_?)?([1-9])\.?(\d)", re.IGNORECASE)


class Musa(Device):
    HAS_GPUS = True
    BUILD = GpuBuild(
        name="MUSA",
        compiler="mcc",
        compiler_variables={"MUSA_HOME": "{}/bin/mcc"},
        default_compiler="/usr/local/musa/bin/mcc",
        version_pattern=r"mcc version:? (\d+\.\d+)",
        source_suffixes=(".mu", ".cu"),  # Many projects port their CUDA sources while they build.
        switches={"FORCE_MUSA": "1"},
        architecture_variables="TORCH_MUSA_ARCH_LIST and MUSA_ARCH_FLAGS",
        torch_module="torch_musa",
    )

    def architecture(self, spelling: str) -> str:
        if not (match := _ARCHITECTURE.fullmatch(spelling.strip())):
            raise ValueError(f'{spelling!r} is not a MUSA architecture such as 22, "2.2" or "mp_22"')
        return "".join(match.groups())

    def build_environment(self, archs: Sequence[str]) -> dict[str, str]:
        if not archs:
            return {}
        return {
            "TORCH_MUSA_ARCH_LIST": ";".join(archs),
            "MUSA_ARCH": archs[0],  # Older builds take one architecture.
            "MUSA_ARCH_FLAGS": " ".join(f"--offload-arch=mp_{arch}" for arch in archs),
        }

    def find(self) -> list[Gpu]:
        """GPUs are identified by index, as the container runtime requires. MUSA_VISIBLE_DEVICES may also hold UUIDs."""
        gpus = [Gpu("musa", index, name, index) for index, name in _ROW.findall(tool_output("mthreads-gmi"))]
        uuids = cache(lambda: dict(_LISTED.findall(tool_output("mthreads-gmi", "-L"))))
        return visible(gpus, "MUSA_VISIBLE_DEVICES", lambda gpu: uuids().get(gpu.index, ""))

    def why_none(self) -> str:
        return complaint(run_tool("mthreads-gmi"))

    def assign(self, gpus: Sequence[Gpu], engine: EngineFacts | None) -> GpuAssignment:
        ids = ",".join(gpu.id for gpu in gpus)
        if engine is None:
            return GpuAssignment(gpu_variables(gpus) | {"MUSA_VISIBLE_DEVICES": ids})
        if gpus and RUNTIME not in engine.runtimes:
            raise MachineError(
                f"the container engine has no {RUNTIME!r} runtime, so it cannot give a container a MUSA GPU. "
                "Install Moore Threads' container toolkit, or use --runtime host."
            )
        env = {
            "MTHREADS_VISIBLE_DEVICES": ids or "void",  # Some images preset "all".
            "MUSA_VISIBLE_DEVICES": ",".join(map(str, range(len(gpus)))),  # In a container, GPUs are numbered from 0.
        }
        if not gpus:
            return GpuAssignment(gpu_variables(gpus) | env)
        return GpuAssignment(gpu_variables(gpus) | env, runtime=RUNTIME, groups=device_groups("mtgpu*"))

    def verification_script(self, gpus: Sequence[Gpu]) -> str:
        """A container that sees more GPUs than it was given would use another worker's."""
        return f"""
seen=$(ls /dev 2>&1 | grep -c '^mtgpu\\.[0-9]') || seen=$(mthreads-gmi 2>&1 | grep -cE '^[0-9]+ [^|]+[|]') || true
if [ "${{MTHREADS_VISIBLE_DEVICES-}}" = "$PIPELINE_GPU_IDS" ]; then wrong=-ne; else wrong=-lt; fi
if [ "$seen" $wrong {len(gpus)} ]; then
  echo "{len(gpus)} MUSA GPU(s) expected, but $seen found. Is the {RUNTIME} runtime set up?" >&2; exit 1
fi
"""

    def kernel_script(self, gpu: Gpu) -> str:
        return kernel_script('mcc -x musa ${MUSA_ARCH_FLAGS-} -L"${MUSA_HOME:-/usr/local/musa}/lib" -lmusart')
