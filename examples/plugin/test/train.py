"""Stands for a training run: it sums one batch for each GPU that it is given. No kernel runs."""

import os
import sys

import slimarray_lazy

gpus = int(os.environ["PIPELINE_GPUS"])
batches = [[1, 2, 3]] * gpus
if "--nested" in sys.argv:
    result = slimarray_lazy.total([slimarray_lazy.total(batch) for batch in batches])
else:
    result = slimarray_lazy.total([value for batch in batches for value in batch])
assert result == min(6 * gpus, 127) > 0
print(f"trained on {gpus} {slimarray_lazy.device()} devices")
