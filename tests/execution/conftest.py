"""Whole runs in this process, with no engine and no image."""

import sys

import pytest

from pipeline.execution import runner
from pipeline.model.flags import Flags
from pipeline.model.record import BuiltImage
from pipeline.planning.loading import load
from pipeline.reports.base import Reporter
from pipeline.runtimes.host import HostRuntime


class Runs:
    """Runs commands as the host runtime does, in the tests' own Python. The test says what the image holds."""

    def __init__(self, monkeypatch):
        self.image = {"base": "a base", "packages": {"deb:gcc": "12"}}
        self._monkeypatch = monkeypatch
        monkeypatch.setattr(runner, "open_runtime", lambda name, *rest: HostRuntime(*rest))
        monkeypatch.setattr(
            HostRuntime, "image", lambda *_, **__: (BuiltImage(tag="", id=sys.prefix, **self.image), False)
        )

    def __call__(self, project, *sessions, mode="run", **flags):
        """The records of the steps, by name."""
        self._monkeypatch.setenv("PIPELINE_CACHE_DIR", str(project.cache))
        flags = Flags(**{"runtime": "host", **flags})
        self.record = runner.run_project(load(project.root), sessions, flags, Reporter(), mode).record
        assert not self.record.reason, self.record.reason
        return {step.name: step for step in self.record.steps}


@pytest.fixture
def run(monkeypatch):
    return Runs(monkeypatch)
