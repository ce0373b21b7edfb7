"""Importing this gives picotensor the musa device."""

from picotensor.backends import register

from picotensor_musa._C import DEVICE_MUSA, scale

register(DEVICE_MUSA, scale)
