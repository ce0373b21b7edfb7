import os
from pathlib import Path

import loom

project = "loom"
extensions = ["breathe", "sphinx.ext.autodoc"]
breathe_projects = {"loom": "xml"}
breathe_default_project = "loom"

_layers = Path(os.environ["PIPELINE_DOWNLOAD_CLASSIFIER"], "layers.txt").read_text().split()
rst_epilog = f".. |classifier| replace:: {', '.join(map(loom.lower, _layers))}"
