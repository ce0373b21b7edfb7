"""Signal operators. Importing this package registers them as torch.ops.sigops."""

import torch

from sigops import _C  # noqa: F401 (it needs the libraries that importing torch has loaded)

ops = torch.ops.sigops
