import json
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import pytest

from pipeline.cli import main
from pipeline.steps.check.profiles import variables
from tests.check import artifacts


@dataclass
class Report:
    code: int
    checks: dict
    error: str

    def __getitem__(self, name):
        return self.checks[name]

    def named(self, status):
        return {name for name, result in self.checks.items() if result.status == status}


@pytest.fixture(autouse=True)
def _own_surroundings(monkeypatch, cache_folder):
    monkeypatch.setenv("PIPELINE_CACHE_DIR", str(cache_folder))
    for name in variables.NAMES:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def compiler(tmp_path_factory):
    return artifacts.Compiler(tmp_path_factory.mktemp("compiled"))


@pytest.fixture(scope="session")
def pypi(tmp_path_factory):
    return partial(artifacts.download, tmp_path_factory.mktemp("pypi"))


@pytest.fixture(scope="session")
def macos_wheel(pypi):
    return pypi("pillow==11.3.0", "macosx_11_0_arm64")


@pytest.fixture(scope="session")
def universal_wheel(pypi):
    return pypi("markupsafe==3.0.2", "macosx_10_9_universal2")


@pytest.fixture
def check(capsys):
    """Run `pipeline check --json`."""

    def run(*arguments):
        code = main(["check", "--json", *map(str, arguments)])
        printed = capsys.readouterr()
        checks = json.loads(printed.out)["checks"] if printed.out else []
        return Report(code, {found["name"]: SimpleNamespace(**found) for found in checks}, printed.err)

    return run


@pytest.fixture
def only(check):
    """The result of one check, which must agree with the exit code."""

    def run(name, *arguments):
        report = check("--only", name, *arguments)
        assert report.code == (0 if report[name].status == "passed" else 1), report
        return report[name]

    return run


@pytest.fixture(scope="session")
def cache_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")
