import os

import pytest

from tests.execution.conftest import run  # noqa: F401
from tests.release.conftest import demo, index, server  # noqa: F401
from tests.remote.conftest import s3  # noqa: F401
from tests.support.s3 import variables
from tests.support.stand_ins import only_loopback
from tests.uploads.github import github_api


@pytest.fixture(autouse=True)
def no_real_service(monkeypatch):
    """These tests may themselves run in CI, with its identity in the environment."""
    for name in list(os.environ):
        if name.startswith(("GITHUB_", "ACTIONS_", "GITLAB_", "TWINE_", "AWS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    only_loopback(monkeypatch.setattr)


@pytest.fixture
def bucket(s3, tmp_path, monkeypatch):  # noqa: F811
    for name, value in variables(s3.port).items():
        monkeypatch.setenv(name, value)
    return f"s3://cache/{tmp_path.name}"


@pytest.fixture
def github(monkeypatch):
    with github_api() as api:
        env = {"API_URL": api.url, "REPOSITORY": "owner/demo", "TOKEN": api.token}
        for name, value in env.items():
            monkeypatch.setenv(f"GITHUB_{name}", value)
        yield api
