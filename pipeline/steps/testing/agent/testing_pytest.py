"""The pytest plugin of a worker: runs the tests that the host names, and tells it of each as it starts and ends.

The two talk through files in one folder, which work on every kind of mount and outlive a crash:
`events` and `orders` grow by a line of JSON at a time, `cases` has what was collected, `stack` what faulthandler
wrote, and `captured-*` what the running test printed.

PYTEST_DONT_REWRITE: it asserts nothing, and every worker would pay for the rewriting.
"""

from __future__ import annotations

import faulthandler
import functools
import hashlib
import importlib
import itertools
import json
import os
import sys
import time
from collections import Counter, deque
from typing import Any, BinaryIO, Generator

import _pytest.capture
import _pytest.config
import _pytest.doctest
import _pytest.pathlib
import _pytest.python
import pytest

ERRORS: Any = importlib.import_module("nox_pipeline_errors")
FOLDER = os.environ.pop("PIPELINE_WORKER_FOLDER")
SRC = os.environ["PIPELINE_SRC"] + os.sep
MARKER = "pipeline(gpus=, timeout=, together=, alone=, quarantine=): how nox-pipeline runs this test"
MARKER_KEYS: dict[str, Any] = {"gpus": int, "timeout": (int, float), "together": str, "alone": bool, "quarantine": bool}

# Tests replace these, and a test's fixtures can still be in place when we need them.
_dumps, _loads, _sleep, _clock, _getpid = json.dumps, json.loads, time.sleep, time.perf_counter, os.getpid
Wrapper = Generator[None, Any, None]

# pytest has just put its own finder first, and that one would load a wheel's pytest plugin from the source tree.
sys.meta_path.sort(key=lambda finder: not hasattr(finder, "nox_pipeline"))
INSTALLED: Any = sys.meta_path[0]


def _import_path(path: Any, *, collected: bool = False, **options: Any) -> object:
    """pytest imports files by path, and would load the product's packages above a test from the source tree too.

    So a file inside a wheel's package is imported by its name, which leaves each module's origin to our finder.
    """
    path, mode = os.path.abspath(path), _pytest.pathlib.ImportMode(options.get("mode", "prepend")).value
    if collected:
        INSTALLED.tests.paths.add(os.path.realpath(path))
    root, name = INSTALLED.locate(path) or ("", "")
    alone = "." in name and not os.path.exists(os.path.join(os.path.dirname(path), "__init__.py"))
    if not name or (alone and mode != "importlib" and not options.get("consider_namespace_packages")):
        return _pytest.pathlib.import_path(path, **options)
    if mode != "importlib" and root not in sys.path:
        sys.path.insert(0 if mode == "prepend" else len(sys.path), root)
    return importlib.import_module(name)


vars(_pytest.config)["import_path"] = vars(_pytest.doctest)["import_path"] = _import_path
vars(_pytest.python)["import_path"] = functools.partial(_import_path, collected=True)


def _named_capture_file(*arguments: object, **options: object) -> BinaryIO:
    """pytest captures output in anonymous files, which would lose the output of a test that crashes."""
    return open(os.path.join(FOLDER, f"captured-{next(_capture_numbers)}"), "w+b", buffering=0)


_capture_numbers = itertools.count()
_nameless_capture_file = vars(_pytest.capture).get("TemporaryFile")
vars(_pytest.capture)["TemporaryFile"] = _named_capture_file


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: Any) -> Wrapper:
    if "PIPELINE_HOST_COVERAGE" in os.environ:  # pytest-cov would pause our measurement for its own.
        early_config.known_args_namespace.cov_source = []
    given = [os.path.abspath(word.partition("::")[0]) for word in early_config.known_args_namespace.file_or_dir]
    default = [os.path.join(early_config.rootpath, path) for path in early_config.getini("testpaths")]
    INSTALLED.tests.configure(early_config.getini("python_files"), given or default)
    yield
    vars(_pytest.capture)["TemporaryFile"] = _nameless_capture_file


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: Any) -> Wrapper:
    options = vars(config.option)
    if "numprocesses" in options:  # pytest-xdist: the workers are ours.
        options.update(numprocesses=0, dist="no", distload=False, tx=[])
    if options.get("randomly_seed") == "default":
        options["randomly_seed"] = int(os.environ["PIPELINE_SEED"])
    yield


def pytest_configure(config: Any) -> None:
    config.addinivalue_line("markers", MARKER)
    config.pluginmanager.register(WorkerPlugin(config), "nox-pipeline-worker")


def pytest_internalerror(excinfo: Any) -> None:
    ERRORS.record(excinfo.value)


def _in_project(path: object) -> str | None:
    full = os.path.abspath(str(path))
    return full[len(SRC) :] if full.startswith(SRC) else None


def _settings(item: Any) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for marker in reversed(list(item.iter_markers("pipeline"))):
        wrong = [key for key, value in marker.kwargs.items() if not isinstance(value, MARKER_KEYS.get(key, ()))]
        if wrong or marker.args or min(marker.kwargs.get("gpus", 0), marker.kwargs.get("timeout", 0)) < 0:
            raise pytest.UsageError(f"{item.nodeid}: wrong {', '.join(wrong) or 'value'} in the marker {MARKER}")
        settings.update(marker.kwargs)
    return settings


def _describe(test_id: str, item: Any) -> dict[str, Any]:
    settings = _settings(item)
    groups = [str(m.args[0] if m.args else m.kwargs.get("name", "default")) for m in item.iter_markers("xdist_group")]
    path, line, _ = item.location
    module = item.path if hasattr(item, "path") else item.fspath  # pytest 6 has only the latter.
    return {
        "id": test_id,
        "file": _in_project(os.path.join(str(item.config.rootpath), path)) or _in_project(module),
        "line": None if line is None else line + 1,
        "module": item.nodeid.partition("::")[0],
        "gpus": settings.get("gpus"),
        "timeout": settings.get("timeout"),
        "alone": settings.get("alone", False),
        "quarantined": settings.get("quarantine", False),
        "groups": groups + ([settings["together"]] if "together" in settings else []),
    }


def _skip_reason(report: Any) -> str:
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr
    return str(reason).replace("Skipped: ", "", 1)


class WorkerPlugin:
    def __init__(self, config: Any) -> None:
        self.config = config
        self.pid = os.getpid()
        self.events = open(os.path.join(FOLDER, "events"), "ab", buffering=0)  # noqa: SIM115
        self.orders = open(os.path.join(FOLDER, "orders"), "rb", buffering=0)  # noqa: SIM115
        self.stack = open(os.path.join(FOLDER, "stack"), "ab", buffering=0)  # noqa: SIM115
        self.skipped_modules: list[dict[str, Any]] = []
        self.failures: list[dict[str, Any]] = []
        self.raised: dict[str, BaseException] = {}
        self.attempts: list[dict[str, Any]] = [{}]
        self.place: dict[str, Any] = {}
        self.in_fixture = False

    def tell(self, event: str, **facts: object) -> None:
        if _getpid() == self.pid:  # A test's forked child may run on into our code.
            # Lone surrogates are not JSON to the host.
            self.events.write(_dumps({"event": event, **facts}, ensure_ascii=False).encode(errors="replace") + b"\n")

    def ask(self) -> list[Any]:
        """The next tests, as (id, timeout). An empty list means that there are none left."""
        self.tell("more")
        line = self.orders.read()
        while not line.endswith(b"\n"):
            _sleep(0.002)
            line += self.orders.read()
        return list(_loads(line))

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self) -> None:
        faulthandler.enable(self.stack)

    def pytest_exception_interact(self, call: Any, report: Any) -> None:
        if report.when == "collect":
            self.raised[report.nodeid] = call.excinfo.value

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            error = self.raised.pop(report.nodeid, None) or pytest.Collector.CollectError(report.longreprtext)
            self.failures.append({**ERRORS.describe(error, report.nodeid), "details": report.longreprtext})
        elif report.skipped:
            file = _in_project(os.path.join(str(self.config.rootpath), report.nodeid.partition("::")[0]))
            self.skipped_modules.append({"id": report.nodeid, "file": file, "skip": _skip_reason(report)})

    def announce(self, session: Any) -> dict[str, Any]:
        """Tell the host what was collected. Returns the items by id."""
        items, seen = {}, Counter(module["id"] for module in self.skipped_modules)
        for item in session.items:
            test_id = item.nodeid.encode(errors="backslashreplace").decode()
            seen[test_id] += 1
            items[test_id if seen[test_id] == 1 else f"{test_id} #{seen[test_id]}"] = item
        cases = [_describe(test_id, item) for test_id, item in items.items()] + self.skipped_modules
        with open(os.path.join(FOLDER, "cases"), "wb") as file:
            file.write(_dumps(cases, ensure_ascii=False).encode(errors="replace"))
        digest = hashlib.sha256(_dumps(sorted(case["id"] for case in cases)).encode()).hexdigest()
        self.tell("collected", digest=digest, failures=self.failures)
        return items

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        for flag in ("collectonly", "setuponly", "setupplan"):
            if getattr(self.config.option, flag, False):
                raise pytest.UsageError("--collect-only, --setup-only and --setup-plan run no test")
        items = self.announce(session)
        queue = deque(self.ask())
        while queue:
            test_id, timeout = queue.popleft()
            if not queue:  # pytest keeps only the fixtures that the following test needs.
                queue.extend(self.ask())
            self.run(test_id, items[test_id], items[queue[0][0]] if queue else None, timeout)
            if session.shouldfail or session.shouldstop:
                self.tell("stopped", reason=str(session.shouldfail or session.shouldstop))
                break
            if not queue:
                queue.extend(self.ask())
        return True

    def run(self, test_id: str, item: Any, following: Any, timeout: float | None) -> None:
        self.attempts, self.place = [{}], {}
        self.tell("started", id=test_id)
        if timeout:
            faulthandler.dump_traceback_later(timeout, file=self.stack)
        self.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        if timeout:
            faulthandler.cancel_dump_traceback_later()
        self.attempts[-1].setdefault("outcome", "error")
        if self.attempts[-1]["outcome"] == "error":
            self.attempts[-1].setdefault("message", "pytest gave no result for it")
        self.tell("ended", id=test_id, attempts=self.attempts, **self.place)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Wrapper:
        if fixturedef.scope == "function" or self.in_fixture:
            yield
            return
        began, self.in_fixture = _clock(), True
        yield
        self.in_fixture = False
        self.count("module_setup" if fixturedef.scope in ("module", "class") else "session_setup", _clock() - began)

    def count(self, key: str, seconds: float) -> None:
        self.attempts[-1][key] = round(self.attempts[-1].get(key, 0) + max(seconds, 0), 6)

    def pytest_runtest_logreport(self, report: Any) -> None:
        """The first failure of any phase or subtest decides."""
        attempt, is_subtest = self.attempts[-1], hasattr(report, "context")
        if not is_subtest:
            self.count("seconds", report.duration)
        if report.failed or report.outcome == "rerun":
            self.note_failure(attempt, report)
            if report.outcome == "rerun":  # pytest-rerunfailures
                self.attempts.append({})
        elif is_subtest or attempt.get("outcome") in ("failed", "error"):
            return
        elif hasattr(report, "wasxfail"):
            attempt.update(outcome="xfailed" if report.skipped else "xpassed", message=str(report.wasxfail))
        elif report.skipped:
            attempt.update(outcome="skipped", message=_skip_reason(report))
        elif report.when == "call":
            attempt["outcome"] = "passed"

    def note_failure(self, attempt: dict[str, Any], report: Any) -> None:
        attempt["stack"] = (attempt.get("stack", "") + "\n" + report.longreprtext).strip()
        attempt["output"] = "".join(f"--- {title} ---\n{text[-8000:]}\n" for title, text in report.sections)
        if attempt.get("outcome") in ("failed", "error"):
            return
        crash = getattr(report.longrepr, "reprcrash", None)
        attempt["outcome"] = "failed" if report.when == "call" else "error"
        marked = [line[1:] for line in report.longreprtext.splitlines() if line.startswith("E ")]
        attempt["message"] = crash.message if crash else marked[0] if marked else report.longreprtext
        if crash and _in_project(crash.path):
            self.place = {"file": _in_project(crash.path), "line": crash.lineno}

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        self.stack.write(str(excinfo.getrepr(style="short")).encode(errors="replace"))

    def pytest_internalerror(self, excrepr: Any) -> None:
        self.stack.write(str(excrepr).encode(errors="replace"))

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        self.tell("finished", failures=self.failures, errors=INSTALLED.bypassed_imports()[:1])
