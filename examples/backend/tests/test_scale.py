import os

import picotensor
from picotensor_musa import DEVICE_MUSA


def test_even_count():
    assert picotensor.scale([1, 2], 3, DEVICE_MUSA) == [3, 6]


def test_odd_count():
    assert picotensor.scale([1, 2, 3], 2, DEVICE_MUSA) == [2, 4, 6]


def test_precision():
    exact = picotensor.scale([0.1, 0.2], 1, DEVICE_MUSA) == [0.1, 0.2]
    assert exact == (os.environ["PIPELINE_OPTION_FP64"] == "true")
