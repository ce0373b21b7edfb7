"""A source's unbuilt tree does not hide the image's package. Here the image is the tests' own Python."""

from tests.execution.conftest import Runs
from tests.support.projects import commit, git

UNBUILT = "UNBUILT = True"
TESTS = """
import subprocess, sys
def is_unbuilt(name):
    return b"True" in subprocess.check_output([sys.executable, "-c", f"import {name} as m; print('UNBUILT' in dir(m))"])
def test_as_plain_pytest():
    import tomlkit, helper
    assert not hasattr(tomlkit, "UNBUILT")
def test_a_package_with_compiled_code_wins_in_every_process(): assert not is_unbuilt("msgspec")
def test_a_source_that_needs_no_build_can_still_be_tested(): assert is_unbuilt("tomlkit")
"""


def test_tests_in_a_source_import_the_images_package(offline, monkeypatch, tmp_path):
    (upstream := tmp_path / "upstream").mkdir()
    git(upstream, "init", "-b", "main")
    files = {"tomlkit/__init__.py": UNBUILT, "msgspec/__init__.py": UNBUILT, "helper.py": "", "test/test_a.py": TESTS}
    commit(upstream, files)
    step = '[steps.test]\nkind = "pytest"\nworkdir = "up"\nworkers = 1\nenv.PYTEST_DISABLE_PLUGIN_AUTOLOAD = "1"'
    offline.write({"pipeline.toml": f'[sources.up]\nurl = "{upstream}"\n{step}'})
    step = Runs(monkeypatch)(offline, "test-cpu")["test"]
    assert step.findings.summary == "3 passed", step.reason
