"""Each operator against the same formula in Python."""

import pytest
import torch
from sigops import ops


def rms(x):
    return x.square().mean(-1, keepdim=True).sqrt()


def center(x):
    return x - x.mean(-1, keepdim=True)


def average(x):
    return (x + x.roll(-1, -1)) / 2


CASES = {
    "scale": (lambda x: ops.scale(x.t(), 2.5), lambda x: x.t() * 2.5),
    "energy": (ops.energy, lambda x: x.square().sum(-1, keepdim=True)),
    "rms": (ops.rms, rms),
    "normalize": (ops.normalize, lambda x: x / rms(x)),
    "center": (ops.center, center),
    "standardize": (ops.standardize, lambda x: center(x) / rms(center(x))),
    "clip": (lambda x: ops.clip(x, 0.1), lambda x: x.clamp(min=0.1)),
    "limit": (lambda x: ops.limit(x, 0.1), lambda x: x.clamp(max=0.1)),
    "power": (lambda x: ops.power(x, 5), lambda x: x**5),
    "smooth": (lambda x: ops.smooth(x, 1), lambda x: average(x)[:, ::2]),
    "downsample": (lambda x: ops.downsample(x, 2), lambda x: average(x[:, ::2])[:, ::2]),
}


@pytest.mark.parametrize("name", CASES)
def test_matches_the_formula(name, signal):
    operator, formula = CASES[name]
    torch.testing.assert_close(operator(signal), formula(signal))


def test_a_negative_exponent_is_refused(signal):
    with pytest.raises(RuntimeError, match="must not be negative"):
        ops.power(signal, -1)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
def test_scale_on_a_gpu(signal):
    torch.testing.assert_close(ops.scale(signal.cuda(), 2.5).cpu(), signal * 2.5)
