"""GELU and softmax, on the device that the wheel was built for."""

from tinyops._native import device, gelu, softmax

__all__ = ["device", "gelu", "softmax"]
