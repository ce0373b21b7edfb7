"""One model of a test and its verdict, for every runner."""

import msgspec


class Suite(msgspec.Struct, kw_only=True):
    """What one test step planned and saw."""
