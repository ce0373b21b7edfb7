"""Lists of numbers, with one kernel for each device."""

from picotensor._C import DEVICE_CPU

KERNELS = {DEVICE_CPU: lambda values, factor: [value * factor for value in values]}


def scale(values, factor, device=DEVICE_CPU):
    return KERNELS[device](values, factor)
