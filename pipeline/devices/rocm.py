"""AMD GPUs."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pipeline.devices import vendors
from pipeline.devices.base import Capability, Device, EngineFacts, Gpu, GpuAssignment, GpuBuild, gpu_variables

TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")

_ARCHITECTURE = re.compile(r"(gfx(?:[1-9]\d{1,2}[\da-f]|\d\d?(?:-\d)?-generic))((?::(?:sramecc|xnack)[+-])*)")


class Rocm(Device):
    HAS_GPUS = True
    BUILD = GpuBuild(
        name="HIP",
        compiler="hipcc",
        compiler_variables={"ROCM_PATH": "{}/bin/hipcc", "ROCM_HOME": "{}/bin/hipcc"},
        default_compiler="/opt/rocm/bin/hipcc",
        version_pattern=r"HIP version: (\d+\.\d+)",
        source_suffixes=(".hip", ".cu"),  # Many projects hipify their CUDA sources while they build.
        switches={"FORCE_CUDA": "1"},  # PyTorch's extensions use CUDA's names for ROCm too.
        architecture_variables="HIPARCHS and PYTORCH_ROCM_ARCH",
        torch_module="torch.cuda",
        torch_attribute="hip",
    )
    FIT_CHECK = "pipeline.steps.check.gpu_fit:GpuFit"

    def architecture(self, spelling: str) -> str:
        """LLVM's target ID, which has its features in alphabetical order."""
        if not (match := _ARCHITECTURE.fullmatch(spelling.strip().lower())):
            raise ValueError(f'{spelling!r} is not a ROCm architecture such as "gfx90a", "gfx1030" or "gfx942:xnack-"')
        return ":".join([match[1], *sorted(match[2].split(":")[1:])])

    def build_environment(self, archs: Sequence[str]) -> dict[str, str]:
        if not archs:
            return {}
        lists = dict.fromkeys(("HIPARCHS", "PYTORCH_ROCM_ARCH", "GPU_TARGETS", "AMDGPU_TARGETS"), ";".join(archs))
        return lists | {"HCC_AMDGPU_TARGET": ",".join(archs)}  # For hipcc, where its command names none.

    def find(self) -> list[Gpu]:
        """A GPU's id is its render node. Unlike its index, that is the same in every container of a machine."""
        found = _topology()
        gpus = [Gpu("rocm", node, _processor(facts), str(index)) for index, (node, facts) in enumerate(found.items())]
        gpus = vendors.visible(gpus, "ROCR_VISIBLE_DEVICES", lambda gpu: _uuid(found[gpu.id]))
        # HIP counts among those that are left.
        left = {Gpu("rocm", gpu.id, index=str(index)): gpu for index, gpu in enumerate(gpus)}
        return [left[gpu] for gpu in vendors.visible([*left], "HIP_VISIBLE_DEVICES", lambda gpu: _uuid(found[gpu.id]))]

    def assign(self, gpus: Sequence[Gpu], engine: EngineFacts | None) -> GpuAssignment:
        """An engine's container has only its own render nodes, and so counts its GPUs from 0."""
        numbers = [str(index) for index in range(len(gpus))] if engine else _host_names(gpus)
        env = gpu_variables(gpus) | {"ROCR_VISIBLE_DEVICES": ",".join(numbers)}
        if not gpus:
            return GpuAssignment(env)
        return GpuAssignment(env, vendor="amd", nodes=_nodes(gpus), groups=vendors.groups_of(_nodes(gpus)))

    def verification_script(self, gpus: Sequence[Gpu]) -> str:
        return vendors.nodes_script(_nodes(gpus))

    def probe_script(self) -> str:
        return vendors.driver_probe("hip")

    def kernel_script(self, gpu: Gpu) -> str:
        return vendors.kernel_script(f"hipcc -x hip --offload-arch={gpu.name}")

    def capability(self, gpu: Gpu, probed: str) -> Capability:
        """The override makes a GPU run another one's code."""
        return Capability(None if "HSA_OVERRIDE_GFX_VERSION" in probed else gpu.name)


def _topology() -> dict[str, dict[str, int]]:
    """The kernel's facts about each GPU that this process is given, by render node, in the runtime's order."""
    found = {}
    for file in sorted(TOPOLOGY.glob("[0-9]*/properties"), key=lambda file: int(file.parent.name)):
        with suppress(PermissionError):  # A cgroup withholds the GPU, as under Slurm.
            facts = {name: int(value) for name, value in re.findall(r"(\w+) (\d+)", file.read_text())}
            node = f"renderD{facts.get('drm_render_minor')}"
            if facts.get("simd_count") and (vendors.DEVICE_FOLDER / "dri" / node).exists():
                found[node] = facts
    return found


def _processor(facts: dict[str, int]) -> str:
    """90010 is gfx90a. Kernels before 5.15 do not tell."""
    version = facts.get("gfx_target_version")
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}" if version else ""


def _uuid(facts: dict[str, int]) -> str:
    return f"GPU-{facts['unique_id']:016x}" if facts.get("unique_id") else ""


def _host_names(gpus: Sequence[Gpu]) -> list[str]:
    """The UUID where it names one GPU: consumer cards may have none, and the partitions of a card may share one."""
    uuids = {node: _uuid(facts) for node, facts in _topology().items()} if gpus else {}
    counts = Counter(uuids.values())
    return [uuid if (uuid := uuids.get(gpu.id)) and counts[uuid] == 1 else gpu.index for gpu in gpus]


def _nodes(gpus: Sequence[Gpu]) -> tuple[str, ...]:
    return tuple(str(vendors.DEVICE_FOLDER / name) for name in ("kfd", *(f"dri/{gpu.id}" for gpu in gpus)))
