"""The pytest plugin of a worker: runs the tests that the host names, and tells it of each as it starts and ends.

PYTEST_DONT_REWRITE: it asserts nothing, and every worker would pay for the rewriting.
"""

from __future__ import annotations

import faulthandler
import functools
import hashlib
import importlib
import itertools
import os
import sys
from collections import Counter, deque
from typing import Any, BinaryIO, Generator

import _pytest.capture
import _pytest.config
import _pytest.doctest
import _pytest.pathlib
import _pytest.python
import pytest

ERRORS: Any = importlib.import_module("nox_pipeline_errors")
CHANNEL: Any = importlib.import_module("nox_pipeline_channel")
COV: Any = importlib.import_module("nox_pipeline_pytest_cov")
OPTIONS: Any = importlib.import_module("nox_pipeline_options")
TEARDOWN: Any = importlib.import_module("nox_pipeline_teardown")
TIES: Any = importlib.import_module("nox_pipeline_ties")
FOLDER: str = CHANNEL.FOLDER
SRC = os.environ["PIPELINE_SRC"] + os.sep
START = os.getcwd()
MARKER = "pipeline(gpus=, timeout=, together=, alone=, quarantine=): how nox-pipeline runs this test"
MARKER_KEYS: dict[str, Any] = {"gpus": int, "timeout": (int, float), "together": str, "alone": bool, "quarantine": bool}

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


_asked: dict[str, Any] = {}
"""What pytest's options ask for, from before they were adapted."""


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: Any, args: list[str]) -> Wrapper:
    _asked["arguments"] = args
    if "PIPELINE_HOST_COVERAGE" in os.environ:  # pytest-cov would pause our measurement for its own.
        if getattr(early_config.known_args_namespace, "cov_source", None):
            print("note: nox-pipeline measures coverage, so pytest-cov and its --cov-fail-under are turned off")
        early_config.known_args_namespace.cov_source = []
    given = [os.path.abspath(word.partition("::")[0]) for word in early_config.known_args_namespace.file_or_dir]
    default = [os.path.join(early_config.rootpath, path) for path in early_config.getini("testpaths")]
    INSTALLED.tests.configure(early_config.getini("python_files"), given or default)
    yield
    vars(_pytest.capture)["TemporaryFile"] = _nameless_capture_file


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: Any) -> Wrapper:
    _asked["ids"] = OPTIONS.replace_configured_paths(config, _asked["arguments"])
    OPTIONS.quit_tracing_at_end_of_input(config)
    OPTIONS.separate_processes(config, os.path.basename(FOLDER))
    _asked.update(distribution=OPTIONS.take_over_xdist(config), last_failed=OPTIONS.take_over_history(config))
    yield


def pytest_configure(config: Any) -> None:
    config.addinivalue_line("markers", MARKER)
    config.pluginmanager.register(WorkerPlugin(config), "nox-pipeline-worker")


def pytest_internalerror(excinfo: Any) -> None:
    ERRORS.record(excinfo.value)


def _in_project(path: object) -> str | None:
    full = os.path.normpath(os.path.join(START, str(path)))
    return full[len(SRC) :] if full.startswith(SRC) else None


def _settings(item: Any) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for marker in reversed(list(item.iter_markers("pipeline"))):
        wrong = [key for key, value in marker.kwargs.items() if not isinstance(value, MARKER_KEYS.get(key, ()))]
        if wrong or marker.args or min(marker.kwargs.get("gpus", 0), marker.kwargs.get("timeout", 0)) < 0:
            raise pytest.UsageError(f"{item.nodeid}: wrong {', '.join(wrong) or 'value'} in the marker {MARKER}")
        settings.update(marker.kwargs)
    return settings


def _describe(test_id: str, item: Any, groups: list[str]) -> dict[str, Any]:
    settings = _settings(item)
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


def _named(cases: list[dict[str, Any]], words: list[str]) -> list[dict[str, Any]]:
    for word in words:
        if not any(OPTIONS.named_by(word, case["id"]) for case in cases):
            raise pytest.UsageError(f"not found, as a file or as a test's id: {word}")
    return [case for case in cases if any(OPTIONS.named_by(word, case["id"]) for word in words)]


def _skip_reason(report: Any) -> str:
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr
    return str(reason).replace("Skipped: ", "", 1)


class WorkerPlugin:
    def __init__(self, config: Any) -> None:
        self.config = config
        self.channel = CHANNEL.Channel()
        self.tell, self.stack = self.channel.tell, self.channel.stack
        self.teardowns = TEARDOWN.SharedTeardowns(config, self.tell)
        self.skipped_modules: list[dict[str, Any]] = []
        self.failures: list[dict[str, Any]] = []
        self.raised: dict[str, BaseException] = {}
        self.attempts: list[dict[str, Any]] = [{}]
        self.place: dict[str, Any] = {}
        self.in_fixture = False
        self.item: Any = None
        self.test_id = ""
        self.ran: set[Any] = set()
        self.tolerated = False
        """Whether the running test is quarantined, or would be retried."""
        self.tolerated_failures = 0
        self.began = 0.0
        self.stack_descriptor = -1
        self.deadline: float | None = None
        # faulthandler's timer is a thread. A forked child lacks it, and would wait for it for ever.
        os.register_at_fork(before=self.stop_timer, after_in_parent=self.start_timer)

    def start_timer(self) -> None:
        """Write the stack when the running test's time is up."""
        if self.deadline is not None and not CHANNEL.is_forked():
            faulthandler.dump_traceback_later(max(self.deadline - CHANNEL.clock(), 0.001), file=self.stack_descriptor)

    def stop_timer(self) -> None:
        if self.deadline is not None:
            faulthandler.cancel_dump_traceback_later()

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self) -> None:
        self.watch_for_crashes()

    def watch_for_crashes(self) -> None:
        if self.stack_descriptor != self.stack.fileno():
            self.stack_descriptor = self.stack.fileno()
            faulthandler.enable(self.stack_descriptor)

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
        groups = TIES.groups(self.config, session.items, _asked["distribution"])
        cases = [_describe(test_id, item, groups.get(item, [])) for test_id, item in items.items()]
        cases += self.skipped_modules
        if _asked["ids"] and not self.failures:
            cases = _named(cases, _asked["ids"])
        with open(os.path.join(FOLDER, "cases"), "wb") as file:
            file.write(CHANNEL.encode(cases))
        digest = hashlib.sha256(CHANNEL.encode(sorted(case["id"] for case in cases))).hexdigest()
        options = {"last_failed": _asked["last_failed"], "pytest_cov": COV.measure_only(self.config)}
        self.tell("collected", digest=digest, failures=self.failures, **options)
        return items

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        for flag in ("collectonly", "setuponly", "setupplan"):
            if getattr(self.config.option, flag, False):
                raise pytest.UsageError("--collect-only, --setup-only and --setup-plan run no test")
        CHANNEL.leave_if_forked(0)
        items = self.announce(session)
        queue = deque(self.channel.ask())
        while queue:
            self.test_id, timeout, self.tolerated = queue.popleft()
            if not queue:  # pytest keeps only the fixtures that the following test needs.
                queue.extend(self.channel.ask())
            self.run(items[self.test_id], items[queue[0][0]] if queue else None, timeout)
            if session.shouldfail or session.shouldstop:
                self.tell("stopped", reason=str(session.shouldfail or session.shouldstop))
                break
            if not queue:
                queue.extend(self.channel.ask())
        # Without these, pytest exits 0 unless something else has failed, such as a hook at the end of the session.
        session.testsfailed -= self.tolerated_failures
        return True

    def run(self, item: Any, following: Any, timeout: float | None) -> None:
        self.item, self.attempts, self.place, self.began = item, [{}], {}, CHANNEL.clock()
        self.ran.add(item)
        failed_before = item.session.testsfailed
        self.watch_for_crashes()
        self.tell("started", id=self.test_id)
        self.deadline = self.began + timeout if timeout else None
        self.start_timer()
        self.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        CHANNEL.leave_if_forked(int(item.session.testsfailed > 0))
        self.stop_timer()
        self.deadline = None
        if "outcome" not in self.attempts[-1]:
            self.attempts[-1].update(outcome="error", message="pytest gave no result for it")
        if self.tolerated and any(attempt["outcome"] in ("failed", "error") for attempt in self.attempts):
            self.tolerated_failures += item.session.testsfailed - failed_before
        self.end_test()

    def end_test(self) -> None:
        self.stop_clock()
        problems = [
            f"the teardown of a fixture shared by {TEARDOWN.place(node)} failed: {error}"
            for node, error in self.teardowns.failed
            if not self.is_expected_to_fail(node)
        ]
        self.tell("ended", id=self.test_id, attempts=self.attempts, problems=problems, **self.place)
        self.item, self.teardowns.failed = None, []

    def is_expected_to_fail(self, node: Any) -> bool:
        """An `xfail` mark covers a node's teardown too, but in plain pytest only that of the node's last test."""
        if self.attempts[-1]["outcome"] != "xfailed":
            return False
        items = self.item.session.items
        return not any(node in item.listchain() for item in items[items.index(self.item) + 1 :][:1])

    def stop_clock(self) -> None:
        """pytest's own durations are wrong for a test that changes the clock."""
        began, self.began = self.began, CHANNEL.clock()
        self.count("seconds", self.began - began)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Wrapper:
        if fixturedef.scope == "function" or self.in_fixture:
            yield
            return
        began, self.in_fixture = CHANNEL.clock(), True
        yield
        self.in_fixture = False
        shared_by = "module" if fixturedef.scope in ("module", "class") else "session"
        self.count(f"{shared_by}_setup", CHANNEL.clock() - began)

    def count(self, key: str, seconds: float) -> None:
        self.attempts[-1][key] = round(self.attempts[-1].get(key, 0) + max(seconds, 0), 6)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_logreport(self, report: Any) -> Wrapper:
        if self.tolerated and report.failed and self.config.option.maxfail:
            self.config.option.maxfail += 1  # This failure does not count towards the limit.
        yield
        self.note_report(report)

    def note_report(self, report: Any) -> None:
        """The first failure of any phase or subtest decides."""
        attempt, is_subtest = self.attempts[-1], hasattr(report, "context")
        if report.failed or report.outcome == "rerun":
            self.note_failure(attempt, report)
            if report.outcome == "rerun":  # pytest-rerunfailures
                self.stop_clock()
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
        self.stack.append(str(excinfo.getrepr(style="short")).encode(errors="replace"))
        if getattr(self.config.option, "usepdb", False) or getattr(self.config.option, "trace", False):
            if self.item is not None and "outcome" in self.attempts[-1]:  # The user has left the debugger.
                self.end_test()
            self.tell("stopped", reason=str(excinfo.value) or "interrupted")

    def pytest_internalerror(self, excrepr: Any) -> None:
        self.stack.append(str(excrepr).encode(errors="replace"))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: Any, exitstatus: int) -> Wrapper:
        CHANNEL.leave_if_forked(int(exitstatus))
        OPTIONS.keep_snapshots_of(self.config, [item for item in session.items if item not in self.ran])
        raised = (yield).excinfo  # pytest.exit() brings its own code.
        status = (getattr(raised[1], "returncode", None) or 1) if raised else int(session.exitstatus)
        self.tell("finished", status=status, failures=self.failures, errors=INSTALLED.bypassed_imports()[:1])
