"""Anyone can download the artifacts of a public repository. Servers on loopback stand in for the hosts."""

import json

import pytest

from tests.ci.test_public_cache import add_submodule, hosts  # noqa: F401
from tests.execution.conftest import run  # noqa: F401
from tests.support.inprocess import call
from tests.support.projects import commit

PUBLIC = """
sources.open.url = "{public}/open.git"
downloads.open = {{ url = "{public}/open", sha256 = "{open}" }}
steps.wheel = {{ kind = "wheel", secrets = ["KEY"] }}
steps.by-hand = {{ run = "true", secrets = ["KEY"] }}
steps.test = {{ kind = "pytest", install = ["wheel", "by-hand"], secrets = ["KEY"] }}
steps.coverage = {{ run = "true", needs = ["test"], secrets = ["KEY"] }}
"""
PRIVATE = {
    "an upstream": 'sources.closed.url = "{private}/closed.git"',
    "an upstream at a path": 'sources.closed.url = "{folder}/private/closed.git"',
    "a submodule of an upstream": 'ci.git-token = "TOKEN"\nsources.closed.url = "{public}/parent.git"',
    "a download": 'downloads.closed = {{ url = "{private}/closed", sha256 = "{closed}" }}',
    "a secret": 'steps.closed = {{ run = "true", secrets = ["KEY"] }}\nsteps.b = {{ run = "", needs = ["closed"] }}',
}


@pytest.fixture
def on_github(hosts, tmp_path):  # noqa: F811
    def variables(*, private):
        (tmp_path / "event.json").write_text(json.dumps({"repository": {"private": private}}))
        return {"GITHUB_EVENT_PATH": str(tmp_path / "event.json"), "HOME": str(hosts["folder"]), "no_proxy": "*"}

    return variables


@pytest.mark.slow
@pytest.mark.parametrize("way", PRIVATE)
def test_a_private_input_is_refused_unless_the_repository_is_private_or_it_is_named(offline, hosts, on_github, way):  # noqa: F811
    commit(offline.configure(config := (PUBLIC + PRIVATE[way]).format(**hosts)).root)
    assert 'may-be-public = ["closed"]' in call(offline, "matrix", env=on_github(private=False), expect=2)
    call(offline, "matrix", env=on_github(private=True))
    call(offline.configure(f'ci.may-be-public = ["closed"]\n{config}'), "matrix", env=on_github(private=False))


@pytest.mark.parametrize(("host", "name", "code"), [("public", "open", 0), ("private", "closed", 2)])
def test_so_is_a_private_submodule_of_the_project(offline, hosts, on_github, host, name, code):  # noqa: F811
    commit(offline.configure("steps.a.run = 'true'").root)
    add_submodule(offline.root, hosts["folder"] / f"{host}/{name}.git", f"{hosts[host]}/{name}.git")
    assert ('["lib"]' in call(offline, "matrix", env=on_github(private=False), expect=code)) == bool(code)


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize(("private", "named"), [(False, []), (False, ["sdk"]), (True, [])])
def test_what_a_secret_unlocked_for_no_other_step_is_not_exported(offline, on_github, tmp_path, private, named):
    step = """secrets = ["KEY"]\nrun = 'touch "$PIPELINE_OUT/licensed.h"'"""
    offline.configure(f"ci.may-be-public = {named}\n[steps.sdk]\n{step}")
    env = on_github(private=private) | {"KEY": "Vq3nZ8xT1mKd7LpR2sYw", "PIPELINE_CI_JOB": "cpu"}
    call(offline, "run", "sdk-cpu", "--runtime=host", "--export", tmp_path / "export", env=env)
    assert (b"licensed.h" in (tmp_path / "export/results.tar").read_bytes()) == bool(private or named)
