"""Small generated projects with one test step, and what running them gives."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pipeline.storage.run_folders import read_record
from tests.support.projects import IMAGE, Project

# A wheel of the package `lib`, less its tests and `unpackaged.py`, made without a build backend.
WHEEL_STEP = """
[steps.build]
run = '''python - <<'END'
import os, pathlib, zipfile
with zipfile.ZipFile(os.environ["PIPELINE_OUT"] + "/lib-1-py3-none-any.whl", "w") as wheel:
    for path in pathlib.Path().glob("**/lib/*.py"):
        if not path.name.startswith(("unpackaged", "test_")):
            wheel.write(path, "lib/" + path.name)
    wheel.writestr("lib-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: lib\\nVersion: 1\\n")
    wheel.writestr("lib-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
    wheel.writestr("lib-1.dist-info/RECORD", "")
END
'''
"""

CMAKE_STEP = """
[steps.build]
run = '''
cmake -B "$PIPELINE_BUILD" -G Ninja
cmake --build "$PIPELINE_BUILD"
cp -a "$PIPELINE_BUILD/." "$PIPELINE_OUT"
'''
"""


@dataclass
class Run:
    code: int
    output: str
    folder: Path

    @cached_property
    def record(self):
        return read_record(self.folder / "run.json")

    @property
    def step(self):
        found = [step for step in self.record.steps if step.name == "test"]
        assert found, self.output
        return found[0]

    @property
    def suite(self):
        assert self.step.findings.tests, self.output
        return self.step.findings.tests

    def verdicts(self, prefix=""):
        return {test.id.removeprefix(prefix): test.verdict for test in self.suite.tests}

    def test(self, test_id):
        return next(test for test in self.suite.tests if test.id == test_id)


@dataclass
class Sample:
    """A project whose step `test` has the given kind and settings."""

    project: Project
    target: str = "cpu"

    def fill(self, files, settings="", kind="pytest"):
        config = f'[steps.test]\nkind = "{kind}"\n{settings}\n{IMAGE}'
        self.project.write({name: text.encode() for name, text in (files | {"pipeline.toml": config}).items()})
        return self

    @property
    def results(self):
        return self.project.out("test", self.target)

    @property
    def merged(self):
        return self.project.root / ".pipeline/report"

    def run(self, *flags, **options):
        ran = self.project.run(f"test-{self.target}", *flags, expect=None, **options)
        return Run(ran.code, ran.output, ran.folder)

    def report(self, *runs):
        return self.project.pipeline("report", *(run.folder for run in runs), expect=None)
