"""Writes a model of three dense layers into the given folder."""

import sys
from pathlib import Path

Path(sys.argv[1], "layers.txt").write_text("matmul\nrelu\n" * 3)
