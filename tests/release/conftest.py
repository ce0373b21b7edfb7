import pytest

from tests.execution.conftest import run  # noqa: F401
from tests.release.support import FILES, LOGIN, PROJECT, package_index
from tests.support.projects import commit


@pytest.fixture
def demo(offline):
    """Makes the project, committed. `more` is added to its publish step, and `edit` replaces text in pipeline.toml."""

    def make(more="", edit=("", "")):
        commit(offline.configure(f"{PROJECT.replace(*edit)}{more}\n[image]", FILES).root)
        return offline

    return make


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with package_index(folder := tmp_path_factory.mktemp("server") / "files") as url:
        yield url, folder


@pytest.fixture
def index(server, monkeypatch):
    """The URL and the folder of an empty index."""
    for name, value in LOGIN.items():
        monkeypatch.setenv(name, value)
    for file in server[1].iterdir():
        file.unlink()
    return server
