import pytest

from tests.replay.recorded import CONFIG, FILES, publish_upstream
from tests.support.projects import commit
from tests.support.servers import serving


@pytest.fixture
def server(tmp_path):
    (tmp_path / "served").mkdir()
    with serving(tmp_path / "served") as running:
        yield running


@pytest.fixture
def native(project, server):
    """A committed project that passes, whose upstream is on a server."""
    commit(project.configure(CONFIG.format(url=publish_upstream(server)), FILES).root)
    return project
