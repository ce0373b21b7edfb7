import numpy as np
import pytest
import tinyops


@pytest.mark.parametrize("shape", [(1,), (3, 7), (2, 3, 300), (64, 1000)], ids=str)
def test_softmax_matches_the_reference(shape):
    x = np.random.default_rng(0).normal(scale=4, size=shape).astype(np.float32)
    exponentials = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(tinyops.softmax(x), exponentials / exponentials.sum(-1, keepdims=True), rtol=1e-4)


def test_large_values_do_not_overflow():
    np.testing.assert_allclose(tinyops.softmax(np.array([1000.0, 1000.0])), [0.5, 0.5])


def test_a_scalar_is_refused():
    with pytest.raises(ValueError, match="at least one axis"):
        tinyops.softmax(np.float32(1))
