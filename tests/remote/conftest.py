import os
from unittest import mock

import pytest

from tests.execution.conftest import Runs
from tests.support.projects import Project, commit, git
from tests.support.s3 import s3_server


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def run(monkeypatch):
    return Runs(monkeypatch)


class Team:
    """Clones of one project, each with a cache of its own, and one remote cache. Steps run without an engine."""

    def __init__(self, folder, run, s3):
        self.folder, self._run = folder, run
        self.env, self.objects = s3.env(folder.name), s3.client(folder.name)

    def start(self, config, files=None):
        """The first two clones."""
        commit(Project(self.folder / "origin", self.folder / "unused").configure(config, files).root)
        return self.clone("ci"), self.clone("laptop")

    def clone(self, name):
        git(self.folder, "clone", "origin", name)
        return Project(self.folder / name, self.folder / f"{name}-cache", self.env)

    def run(self, project, env=None, **flags):
        with mock.patch.dict(os.environ, self.env | (env or {})):
            return self._run(project, "ci-cpu", **flags)

    def names(self, kind=None):
        return sorted(each["path"] for each in self.objects.list(kind).collect())

    def read(self, name):
        return bytes(self.objects.get(name).bytes())


@pytest.fixture
def team(tmp_path, run, s3):
    return Team(tmp_path, run, s3)
