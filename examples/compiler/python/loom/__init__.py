"""The loom compiler, from Python."""

from loom._core import lower

__all__ = ["lower"]
