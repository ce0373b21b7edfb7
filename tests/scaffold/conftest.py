import os

import pytest

from pipeline.planning.loading import load
from tests.support.inprocess import call


@pytest.fixture
def init(offline, tmp_path):
    """Writes files, runs `pipeline init`, and gives the loaded configuration. No index on the network is asked."""
    (tmp_path / "links").mkdir()
    isolated = {
        "PIPELINE_TORCH_CPU_INDEX": "",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(tmp_path / "links"),
        "PIP_EXTRA_INDEX_URL": "",
        "VIRTUAL_ENV": "",
        "CONDA_PREFIX": "",
    }

    def run(files, *arguments, expect=0, env=None):
        offline.write(files)
        run.output = call(offline, "init", *arguments, expect=expect, env=isolated | (env or {}))
        if expect:
            return None
        run.text = (offline.root / "pipeline.toml").read_text()
        return load(offline.root).config

    run.root, run.links = offline.root, tmp_path / "links"
    return run
