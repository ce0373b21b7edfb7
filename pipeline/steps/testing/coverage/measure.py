"""Measuring the coverage of one test step: Python through coverage.py, C and C++ through gcov."""

import importlib.resources
import shutil
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from threading import Lock

from pipeline.common.errors import WorkFailed
from pipeline.steps.context import AGENT, StepContext
from pipeline.steps.testing.coverage import folder
from pipeline.steps.testing.coverage.lcov import Coverage, percent
from pipeline.steps.testing.environment import Environment
from pipeline.steps.testing.paths import in_project
from pipeline.storage.files import open_inside, real_folder, remove

_SETTINGS = """\
[run]
parallel = true
branch = true
concurrency = thread,multiprocessing
disable_warnings = module-not-python,module-not-imported,module-not-measured,no-data-collected,no-ctracer
{scope}
"""


class Measurement:
    def __init__(self, context: StepContext, environment: Environment) -> None:
        self._context, self._environment = context, environment
        self._coverage = Coverage()
        self._data = context.scratch / "coverage"
        self._lock = Lock()
        self.summary = ""
        self._files_named: dict[str, list[str]] = defaultdict(list)
        for path in context.inputs.covered_files:
            self._files_named[PurePosixPath(path).name].append(path)
        self._prepare()

    def _prepare(self) -> None:
        inside = self._context.inside
        (self._data / "python").mkdir(parents=True)
        shutil.copytree(str(importlib.resources.files("coverage")), self._data / "host-coverage" / "coverage")
        ours = [name for name, files in self._environment.installed.items() if any(map(self._source_of, files))]
        scope = f"source_pkgs = {','.join(ours)}" if ours else "include = ${PIPELINE_SRC}/*"
        (self._data / "settings.ini").write_text(_SETTINGS.format(scope=scope))
        self._environment.extra |= {
            "PIPELINE_COVERAGE": "1",
            "PIPELINE_COVERAGE_DATA": inside(self._data),
            "GCOV_PREFIX": inside(self._data / "gcda"),
        }
        if ours or not self._environment.installed:
            self._environment.extra |= {
                "PIPELINE_HOST_COVERAGE": inside(self._data / "host-coverage"),
                "COVERAGE_FILE": inside(self._data / "python" / "data"),
                "COVERAGE_PROCESS_START": inside(self._data / "settings.ini"),
            }

    def add(self, path: Path) -> None:
        """Merge a tracefile that a script wrote. Raises ValueError. An empty one is a test that covers nothing."""
        if not self._read(path, lambda name: in_project(self._context, name) or name) and path.stat().st_size:
            raise ValueError("it has no SF: line")

    def finish(self) -> None:
        context, inside = self._context, self._context.inside
        builds = [*context.needed.values(), context.build, context.src, context.workdir]
        ended = context.run(["python", f"{AGENT}/testing_coverage.py", inside(self._data), *map(inside, builds)])
        if not ended.ok:
            raise WorkFailed("the coverage data could not be read; the log says why")
        self._read(self._data / "python.info", self._python_source)
        self._read(self._data / "gcov.info", lambda name: in_project(context, name))
        files = context.inputs.covered_files
        sources = {
            path: context.stored(files[path].value).decode(errors="replace")
            for path in self._coverage.files
            if path in files and files[path].is_file
        }
        output = real_folder(context.root, context.out.name) / folder.NAME
        remove(output)  # A test may have left a link there.
        folder.write(output, self._coverage, sources)
        ran, lines = self._coverage.totals()
        self.summary = f", {percent(ran, lines)} of lines covered" if lines else ", no coverage data"

    def _read(self, path: Path, rename: Callable[[str], str | None]) -> int:
        with self._lock, open_inside(self._context.root, path) as file:
            return self._coverage.read((line.decode("utf-8-sig", "replace") for line in file), rename)

    def _python_source(self, path: str) -> str | None:
        _, installed, module = path.rpartition("-packages/")
        return self._source_of(module) if installed else in_project(self._context, path)

    def _source_of(self, module: str) -> str | None:
        """The project's source file for a wheel's `package/module.py`. If several match, the least deeply nested."""
        named = self._files_named.get(PurePosixPath(module).name, ())
        found = [path for path in named if f"/{path}".endswith(f"/{module}")]
        return min(found, key=lambda path: (path.count("/"), path), default=None)
