"""Arithmetic on 8-bit numbers, which stops at the ends of their range."""

BACKENDS = {"eager": lambda values: max(-128, min(127, sum(values)))}


def total(values, backend="eager"):
    return BACKENDS[backend](values)
