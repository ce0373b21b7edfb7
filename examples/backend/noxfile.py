import runpy
from pathlib import Path

import pipeline

runpy.run_path(str(Path(__file__).with_name("make_upstream.py")), run_name="__main__")  # A real project has a URL.
pipeline.register()
