"""A slimarray backend that records additions, and runs them when the result is asked for."""

import os

import slimarray

from slimarray_lazy import _C


def device():
    return os.environ.get("LAZY_DEVICE", "CPU")


def total(values):
    if not values:
        return 0
    return _C.total(list(values))


slimarray.register_backend("lazy", total)
