"""Running one project under plain pytest and as a pytest step. Both use the tests' own Python, and no engine."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pipeline.model.verdicts import Suite
from tests.execution.conftest import Runs
from tests.support.projects import Project

PLAIN_VERDICTS = """
import json, os
verdicts, pid, path = {}, os.getpid(), os.environ["PLAIN_VERDICTS"]

def pytest_runtest_logstart(nodeid):
    verdicts[nodeid] = "no result"

def pytest_terminal_summary(terminalreporter):
    for kind in ("passed", "skipped", "xfailed", "xpassed", "error", "failed"):
        verdicts.update((report.nodeid, kind) for report in terminalreporter.stats.get(kind, ()))
    for report in terminalreporter.stats.get("rerun", ()):
        if verdicts[report.nodeid] == "passed":
            verdicts[report.nodeid] = "flaky"
    if os.getpid() == pid:
        with open(path, "w") as file:
            json.dump(verdicts, file)
"""
"""A plugin that writes down the verdicts as pytest's own summary counts them, in the order of the run."""


@dataclass
class Result:
    code: int
    verdicts: dict[str, str]
    output: str
    status: str = ""
    reason: str = ""
    suite: Suite | None = None
    folder: Path | None = None

    @property
    def orders(self):
        """The tests of each process that ran any, without their files."""
        return [[test.partition("::")[2] for test in each.tests] for each in self.suite.processes if each.tests]


class Both:
    def __init__(self, folder, monkeypatch, env=None):
        self.project = Project(folder / "project", folder / "cache")
        self.env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **(env or {})}
        self._runs = Runs(monkeypatch)

    def fill(self, files, settings=""):
        env = "".join(f"env.{name} = {json.dumps(value)}\n" for name, value in self.env.items())
        self.project.write({**files, "pipeline.toml": f'[steps.test]\nkind = "pytest"\n{env}{settings}\n'})
        return self

    def plain(self, *arguments, env=None):
        with tempfile.TemporaryDirectory() as name:
            copy = shutil.copytree(self.project.root, f"{name}/project", ignore=shutil.ignore_patterns(".pipeline"))
            Path(copy, "plain_verdicts.py").write_text(PLAIN_VERDICTS)
            done = subprocess.run(
                [sys.executable, "-m", "pytest", "-p", "plain_verdicts", *arguments],
                cwd=copy,
                env={"PATH": os.defpath, "TMPDIR": name, "PLAIN_VERDICTS": f"{name}/out"} | self.env | (env or {}),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
            assert Path(name, "out").exists(), done.stdout + done.stderr
            return Result(done.returncode, json.loads(Path(name, "out").read_text()), done.stdout + done.stderr)

    def step(self, *arguments, **flags):
        step = self._runs(self.project, "test-cpu", passed_on=list(arguments), **flags)["test"]
        folder = (self.project.root / ".pipeline/runs/latest").resolve()
        log = (folder / step.log).read_text() if step.log else ""
        verdicts = {test.id: test.verdict for test in step.tests}
        return Result(step.exit_code, verdicts, log, step.status, step.reason or "", step.findings.tests, folder)
