import os

from pipeline.devices.base import Device, Gpu, GpuAssignment, gpu_variables


class Npu(Device):
    HAS_GPUS = True

    def architecture(self, spelling):
        if not spelling.lower().startswith("tiger"):
            raise ValueError(f"{spelling!r} is not an NPU architecture such as tiger2")
        return spelling.lower()

    def build_environment(self, archs):
        return {"NPU_ARCHS": ",".join(archs)}

    def find(self):
        return [Gpu("npu", unit) for unit in os.environ.get("ACME_UNITS", "").split()]

    def assign(self, gpus, engine):
        return GpuAssignment(gpu_variables(gpus) | {"NPU_VISIBLE": ",".join(gpu.id for gpu in gpus)})

    def verification_script(self, gpus):
        return 'test -n "$NPU_VISIBLE"'
