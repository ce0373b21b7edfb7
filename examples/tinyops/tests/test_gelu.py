import math
import os

import numpy as np
import pytest
import tinyops


def test_the_wheel_is_for_this_target():
    assert tinyops.device == os.environ["PIPELINE_DEVICE"]


@pytest.mark.parametrize("count", [0, 1, 255, 257, 10_000])
def test_gelu_matches_the_reference(count):
    x = np.random.default_rng(count).normal(scale=3, size=count).astype(np.float32)
    expected = [0.5 * value * (1 + math.erf(value / math.sqrt(2))) for value in x.tolist()]
    np.testing.assert_allclose(tinyops.gelu(x), expected, rtol=1e-5, atol=1e-6)
