"""pytest-cov across processes: the workers only measure, and one more process reports on the data of them all.

That process runs no test, and has this module as its plugin. It writes what was missed to its file `threshold`.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import glob
import json
import os
import shutil
from typing import Any, Generator

import pytest


def _plugin(config: Any) -> Any:
    plugin = config.pluginmanager.getplugin("_cov")
    return plugin if getattr(plugin, "cov_controller", None) else None


def measure_only(config: Any) -> bool:
    """Keep a worker from reporting on its own share of the tests. Returns whether pytest-cov is measuring."""
    if plugin := _plugin(config):
        plugin._should_report = lambda: False
    return bool(plugin)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: Any) -> Generator[None, Any, None]:
    if "numprocesses" in vars(config.option):
        vars(config.option).update(numprocesses=0, dist="no", distload=False, tx=[])
    config.option.xmlpath = None  # The workers' JUnit file would be replaced by an empty one.
    config.pluginmanager.register(_Report(), "nox-pipeline-coverage")
    yield


class _Report:
    def __init__(self) -> None:
        self.folder = os.path.dirname(os.environ["COVERAGE_FILE"])
        self.threshold: dict[str, Any] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> bool:
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        """When this returns, pytest-cov combines the data files beside its own, and writes its reports."""
        plugin = _plugin(session.config)
        for number, path in enumerate(glob.glob(os.path.join(glob.escape(self.folder), "../process-*/.coverage"))):
            shutil.copyfile(path, os.path.join(self.folder, f".coverage.{number}"))
        plugin.cov_controller.cov._warn_no_data = plugin.cov_controller.cov._warn_unimported_source = False
        options = plugin.options
        precision = getattr(options, "cov_precision", None) or 0
        self.threshold = {"percent": options.cov_fail_under or 0, "precision": precision}
        options.cov_fail_under = 0  # The host judges, because this may be one shard of several.
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: Any) -> None:
        files = self._files(_plugin(session.config).cov_controller.cov) if self.threshold["percent"] else {}
        with open(os.path.join(self.folder, "threshold"), "w", encoding="utf-8") as file:
            json.dump({**self.threshold, "files": files}, file)

    def _files(self, coverage: Any) -> dict[str, Any]:
        from coverage.misc import CoverageException

        try:
            coverage.json_report(outfile=(path := os.path.join(self.folder, "report.json")), ignore_errors=True)
        except CoverageException:  # There is no data, which pytest-cov counts as 0%.
            return {}
        with open(path, encoding="utf-8") as report:
            files = json.load(report)["files"]
        root = os.path.realpath(os.environ["PIPELINE_ROOT"])  # It differs between machines that use no container.
        return {
            os.path.relpath(os.path.realpath(name), root): {
                "total": file["summary"]["num_statements"] + file["summary"].get("num_branches", 0),
                "missed": [[line, 0] for line in file["missing_lines"]] + file.get("missing_branches", []),
            }
            for name, file in files.items()
        }
