"""NVIDIA GPUs."""

import re
import shlex
from collections.abc import Sequence

from pipeline.devices import cdi
from pipeline.devices.base import Capability, Device, EngineFacts, Gpu, GpuAssignment, GpuBuild, gpu_variables
from pipeline.devices.vendors import (
    complaint,
    device_groups,
    driver_probe,
    kernel_script,
    run_tool,
    tool_output,
    visible,
)

OLDEST_DRIVERS = {11: 450, 12: 525, 13: 580}
"""By the toolkit's major version."""

_CDI_KIND = "nvidia.com/gpu"
_LISTED = re.compile(r"^GPU (\d+): (.*) \(UUID: (\S+)\)((?:\s+MIG .*)*)", re.MULTILINE)
_INSTANCE = re.compile(r"(MIG \S+).*\(UUID: (\S+)\)")
_ARCHITECTURE = re.compile(r"(?:sm_?)?([1-9]\d?)\.?(\d)([af]?)\s*(\+\s*ptx)?", re.IGNORECASE)


class Cuda(Device):
    HAS_GPUS = True
    BUILD = GpuBuild(
        name="CUDA",
        compiler="nvcc",
        compiler_variables={"CUDACXX": "{}", "CUDA_HOME": "{}/bin/nvcc", "CUDA_PATH": "{}/bin/nvcc"},
        default_compiler="/usr/local/cuda/bin/nvcc",
        version_pattern=r"release (\d+\.\d+)",
        source_suffixes=(".cu",),
        switches={"FORCE_CUDA": "1"},
        architecture_variables="CUDAARCHS and TORCH_CUDA_ARCH_LIST",
        torch_module="torch.cuda",
        torch_attribute="cuda",
    )
    FIT_CHECK = "pipeline.steps.check.gpu_fit:GpuFit"

    def architecture(self, spelling: str) -> str:
        """`80`, `90a`, `100f` or `90+PTX`: machine code for it, and with +PTX also code for later architectures."""
        if not (match := _ARCHITECTURE.fullmatch(spelling.strip())):
            raise ValueError(f'{spelling!r} is not a CUDA architecture such as 80, "8.0", "sm_80", "90a" or "9.0+PTX"')
        major, minor, variant, ptx = match.groups()
        return f"{major}{minor}{variant.lower()}{'+PTX' if ptx else ''}"

    def build_environment(self, archs: Sequence[str]) -> dict[str, str]:
        if not archs:
            return {}
        return {
            "CUDAARCHS": ";".join(a.removesuffix("+PTX") if a.endswith("+PTX") else f"{a}-real" for a in archs),
            "TORCH_CUDA_ARCH_LIST": ";".join(re.sub(r"^(\d+)(\d)", r"\1.\2", a) for a in archs),
        }

    def find(self) -> list[Gpu]:
        """A GPU that MIG has partitioned counts as its instances, which share its index."""
        gpus: list[Gpu] = []
        for index, name, uuid, rest in _LISTED.findall(tool_output("nvidia-smi", "-L")):
            instances = [Gpu("cuda", part, f"{name} {size}", index) for size, part in _INSTANCE.findall(rest)]
            gpus += instances or [Gpu("cuda", uuid, name, index)]
        return visible(gpus, "CUDA_VISIBLE_DEVICES", lambda gpu: gpu.id)

    def why_none(self) -> str:
        return complaint(run_tool("nvidia-smi", "-L"))

    def assign(self, gpus: Sequence[Gpu], engine: EngineFacts | None) -> GpuAssignment:
        ids = tuple(gpu.id for gpu in gpus)
        env = gpu_variables(gpus) | {"CUDA_VISIBLE_DEVICES": ",".join(ids)}
        if engine is None:
            return GpuAssignment(env, vendor="nvidia" if gpus else None)
        # NVIDIA's images preset "all", which a default nvidia runtime would obey.
        hidden = env | {"NVIDIA_VISIBLE_DEVICES": "void"}
        if not gpus:
            return GpuAssignment(hidden)
        groups = device_groups("nvidia*", "nvidia-caps/*", "dxg")
        if names := _cdi_names(gpus, cdi.device_names(_CDI_KIND, engine)):
            return GpuAssignment(
                hidden, driver="cdi", ids=tuple(f"{_CDI_KIND}={name}" for name in names), groups=groups
            )
        return GpuAssignment(env | {"NVIDIA_VISIBLE_DEVICES": ",".join(ids)}, driver="nvidia", ids=ids, groups=groups)

    def verification_script(self, gpus: Sequence[Gpu]) -> str:
        return f"""
listed=$(nvidia-smi -L 2>&1) || true
for id in {shlex.join(gpu.id for gpu in gpus)}; do
  case $listed in
    *"$id"*) ;;
    *) echo "GPU $id is not visible. Is NVIDIA's container toolkit set up? Podman needs version 5.4 for CDI." \\
         "nvidia-smi says: $listed" >&2; exit 1 ;;
  esac
done
"""

    def probe_script(self) -> str:
        return driver_probe("cuda")

    def kernel_script(self, gpu: Gpu) -> str:
        return kernel_script('"${CUDACXX:-nvcc}" -arch=native')

    def capability(self, gpu: Gpu, probed: str) -> Capability:
        """With the forward-compatibility package, a step loads a newer driver than the one that nvidia-smi names."""
        architecture, loaded = _query(gpu, "compute_cap"), re.search(r"the driver runs CUDA (\d+)", probed)
        newest = int(loaded[1]) if loaded else None
        return Capability(architecture and architecture.replace(".", ""), _query(gpu, "driver_version"), newest)


def _query(gpu: Gpu, field: str) -> str | None:
    """One field at a time, because a driver before 510 refuses a query that names `compute_cap`."""
    answer = tool_output("nvidia-smi", f"--id={gpu.index}", f"--query-gpu={field}", "--format=csv,noheader").strip()
    return answer if re.fullmatch(r"\d+(\.\d+)+", answer) else None


def _cdi_names(gpus: Sequence[Gpu], known: set[str]) -> list[str]:
    """Older specifications list only indices. WSL2 has only `all`, which CUDA_VISIBLE_DEVICES then narrows."""
    names = [gpu.id if gpu.id in known else gpu.index for gpu in gpus]
    if known.issuperset(names):
        return list(dict.fromkeys(names))
    return ["all"] if "all" in known else []
