import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.inprocess import call
from tests.support.projects import REPOSITORY, commit
from tests.support.tools import conda_program

FILE = ".github/workflows/pipeline.yml"
STEP = '[steps.build]\nrun = "true"\nsecrets = ["TOKEN"]\nsecret-files = ["KEY"]\n'
SETTINGS = {
    "default": "",
    "github's registry": '[ci]\nregistry = "ghcr.io/owner/images"\ninstall = "git+https://example.invalid/x@v1#a: b"',
    "own registry": '[ci]\nregistry = "images.example.invalid/x"\nbranches = ["main", "release/**"]\npython = "3.11"',
}


def lint(path):
    zizmor = [Path(sys.executable).with_name("zizmor"), "--offline", "--persona=pedantic"]
    for command in ([conda_program("actionlint")], zizmor):
        done = subprocess.run([*command, path], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", SETTINGS)
def test_actionlint_and_zizmor_pass_it(offline, name):
    commit(offline.configure(STEP + SETTINGS[name], {"noxfile.py": ""}).root)
    call(offline, "workflow")
    lint(offline.root / FILE)
    jobs = yaml.safe_load((offline.root / FILE).read_text())["jobs"]
    writers = [job for job in jobs if "write" in jobs[job]["permissions"].values()]
    assert writers == (["build"] if name == "github's registry" else [])
    assert not any("secrets." in str(jobs[job]) for job in ("plan", "gate"))


def test_this_repositorys_own_is_current(offline):
    assert "up to date" in call(offline, "workflow", "--check", "--config", REPOSITORY / "examples/tinyops")
    lint(REPOSITORY / FILE)


def test_check_fails_on_a_stale_one(offline):
    commit(offline.configure(STEP, {"noxfile.py": ""}).root)
    assert "is missing" in call(offline, "workflow", "--check", expect=1)
    call(offline, "workflow")
    offline.write({FILE: (offline.root / FILE).read_bytes().replace(b"\n", b"\r\n")})
    call(offline, "workflow", "--check")
    offline.configure(STEP.replace("TOKEN", "OTHER"))
    assert "+          OTHER:" in call(offline, "workflow", "--check", expect=1)
    assert "TOKEN" in (offline.root / FILE).read_text()


def test_it_overwrites_no_workflow_of_the_users_and_holds_no_expression_of_theirs(offline):
    offline.configure(STEP, {"noxfile.py": "", FILE: "name: mine\n"})
    assert "was not written by this command" in call(offline, "workflow", expect=2)
    assert (offline.root / FILE).read_text() == "name: mine\n"
    offline.configure('[ci]\ninstall = "${{ github.head_ref }}"')
    assert "plain text" in call(offline, "workflow", "-o", "other.yml", expect=2)
