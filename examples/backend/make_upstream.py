"""Makes .upstream/picotensor.git from upstream/, with the tag v2.0.0."""

import runpy
from pathlib import Path

HERE = Path(__file__).absolute().parent

if __name__ == "__main__":
    make_upstream = runpy.run_path(str(HERE.parent / "upstreams.py"))["make_upstream"]
    make_upstream(HERE / "upstream", HERE / ".upstream/picotensor.git", "v2.0.0")
