"""Seeded pytest suites, and the differences between what plain pytest and a pytest step make of them.

Plain pytest gives the expected results. Where the manual states a difference, the suite or the expectation says so.
"""

import random
from dataclasses import dataclass, field

BODIES = {
    "passes": "pass",
    "skips": "pytest.skip('no')",
    "xfails": "pytest.xfail('known')",
    "forks": "fork(os._exit)",
    "forks_into_pytest": "fork(sys.exit)",
    "subtests_pass": "sub(subtests, 1, 1)",
    "prints": "os.write(1, b'\\xff\\n'); print('x' * 5000)",
    "changes_folder": "os.chdir('/')",
    "changes_clock": "monkeypatch.setattr('time.time', lambda: 0)",
}
FAULTS = {
    "fails": "assert 0",
    "raises_exit": "sys.exit(0)",
    "subtest_fails": "sub(subtests, 1, 0, 1)",
    "setup_fails": "request.getfixturevalue('broken')",
    "teardown_fails": "request.addfinalizer(lambda: 1 / 0)",
    "exits": "die(lambda: os._exit(0))",
    "is_killed": "die(lambda: os.kill(os.getpid(), 9))",
    "fails_once": "assert tried_before(request)",
}
SCOPES = ("function", "class", "module", "package", "session")
SESSION_FAULTS = {
    "gate": "def pytest_sessionfinish(session): session.exitstatus = 1",
    "gate_on_pass": "def pytest_sessionfinish(session, exitstatus): session.exitstatus = exitstatus or 1",
    "counted": "@pytest.hookimpl(wrapper=True)\ndef pytest_runtestloop(session):\n"
    "    result = yield\n    session.testsfailed += 1\n    return result",
    "exit_code": "import atexit; atexit.register(os._exit, 23)",
    "unconfigure": "def pytest_unconfigure(): raise OSError",
}
HOOKS = (
    "def pytest_collection_modifyitems(items): items.sort(key=lambda item: item.path.name != 'test_1.py')",
    "@pytest.hookimpl(wrapper=True)\ndef pytest_runtest_makereport(item):\n"
    "    item.report = yield\n    return item.report",
    "def pytest_runtest_setup(item):\n    if item.name.startswith('test_3_passes'): pytest.skip('by a hook')",
)
HELPERS = """
import os, pathlib, sys
START = pathlib.Path.cwd()
def excused(request): return request.node.nodeid in os.environ.get("EXCUSED", "").split()
def fork(leave):
    if "IN_CHILD" not in os.environ:
        if not (pid := os.fork()):
            os.environ["IN_CHILD"] = "1"
            leave(0)
        os.waitpid(pid, 0)
def die(how):
    assert "PLAIN_VERDICTS" not in os.environ  # Plain pytest would end here, and give no more verdicts.
    how()
def sub(subtests, *values):
    for number, value in enumerate(values):
        with subtests.test(number=number): assert value
def tried_before(request):
    mark = START / ("tried-" + request.node.nodeid.replace("/", "-"))
    return "IN_CHILD" not in os.environ and (mark.exists() or mark.touch())
"""


@dataclass
class Generated:
    files: dict[str, str] = field(default_factory=dict)
    kinds: dict[str, str] = field(default_factory=dict)
    """By test id: a key of BODIES or FAULTS."""
    quarantine: list[str] = field(default_factory=list)
    leaks: bool = False
    """The teardown of a shared fixture fails."""
    workers: int = 1
    shards: int = 1
    retries: int = 0


def generate(seed):
    """Most suites have at most one reason to fail, so that a hidden failure changes the exit code."""
    rng = random.Random(seed)
    suite = Generated(workers=rng.choice([1, 2, 2, 3]), shards=rng.choice([1, 1, 2]), retries=rng.choice([0, 0, 1]))
    flaw = rng.choice(["none", "none", "test", "tests", "session", "teardown"])
    suite.leaks, leaking = flaw == "teardown", rng.choice(SCOPES[1:])
    conftest = ["import os, pytest", "@pytest.fixture\ndef broken(): raise OSError", *rng.sample(HOOKS, 2)]
    for scope in SCOPES:
        ending = "raise OSError('leak')" if suite.leaks and scope == leaking else "pass"
        conftest.append(f"@pytest.fixture(scope='{scope}')\ndef of_{scope}():\n    yield\n    {ending}")
    if flaw == "session":
        conftest.append(rng.choice(list(SESSION_FAULTS.values())))
    suite.files = {"pkg/conftest.py": "\n".join(conftest), "pkg/__init__.py": "", "helpers.py": HELPERS}
    for number in range(rng.randint(2, 3)):
        _add_module(suite, rng, f"pkg/test_{number}.py", leaking)
    faults = [test for test, kind in suite.kinds.items() if kind in FAULTS]
    rng.shuffle(faults)
    left = {"test": 1, "tests": len(faults) // 2}.get(flaw, 0)
    suite.quarantine = [test for test in faults[left:] if not (suite.retries and suite.kinds[test] == "fails_once")]
    suite.quarantine += [test for test in suite.kinds if test.endswith("test_last") and rng.random() < 0.7]
    return suite


def _add_module(suite, rng, path, leaking):
    lines = ["import os, sys, pytest", "from helpers import *"]
    for owner in ("", "TestGroup::"):
        indent = "    " * bool(owner)
        lines += ["class TestGroup:"] * bool(owner)
        for number in range(rng.randint(3, 7)):
            kind = rng.choice(list(FAULTS if rng.random() < 0.2 else BODIES))
            scopes = [scope for scope in rng.sample(SCOPES, rng.randint(0, 3)) if owner or scope != "class"]
            names = ["self"] * bool(owner) + ["request", "subtests", "monkeypatch"] + [f"of_{s}" for s in scopes]
            if kind in ("passes", "fails") and not suite.leaks and rng.random() < 0.3:
                lines.append(f"{indent}@pytest.mark.xfail")
            lines.append(f"{indent}def test_{number}_{kind}({', '.join(names)}):")
            lines.append(f"{indent}    if not excused(request): {(BODIES | FAULTS)[kind]}")
            suite.kinds[f"{path}::{owner}test_{number}_{kind}"] = kind
    # A process that dies runs no teardown and no hook. After this test, one does.
    lines.append(f"    def test_last(self, of_{leaking}): pass")
    suite.kinds[f"{path}::TestGroup::test_last"] = "passes"
    suite.files[path] = "\n".join(lines) + "\n"


def differences(seed, fill):
    """The number of tests in the seed's suite, and a line for each difference that the manual does not state."""
    suite = generate(seed)
    project = fill(
        suite.files, f"workers = {suite.workers}\nretries = {suite.retries}\nquarantine = {suite.quarantine}"
    )
    plain = project.plain()
    excused = [test for test, kind in suite.kinds.items() if test in suite.quarantine or _is_flaky(suite, kind)]
    must_fail = project.plain(env={"EXCUSED": " ".join(excused)}).code != 0 if excused else plain.code != 0
    runs = [project.step(shard=(index + 1, suite.shards)) for index in range(suite.shards)]
    ours = [pair for run in runs for pair in run.verdicts.items()]
    found = []
    if max(run.code for run in runs) != int(must_fail):
        found.append(f"it should {'fail' if must_fail else 'pass'}: {[(run.code, run.reason) for run in runs]}")
    if not sorted(test for test, _ in ours) == sorted(plain.verdicts) == sorted(suite.kinds):
        return len(ours), [f"seed {seed}: other tests ran"]
    for test, verdict in ours:
        if verdict not in (allowed := _allowed(suite, test, plain.verdicts[test])):
            found.append(f"{test} is {verdict}, and should be {' or '.join(sorted(allowed))}")
    order = {test: number for number, test in enumerate(plain.verdicts)}
    for process in (process for run in runs for process in run.suite.processes):
        if process.tests != sorted(process.tests, key=order.get):
            found.append(f"a process changed the order: {process.tests}")
    return len(ours), [f"seed {seed}: {line}" for line in found]


def _is_flaky(suite, kind):
    return kind == "fails_once" and suite.retries > 0


def _allowed(suite, test, plain):
    kind, quarantined = suite.kinds[test], test in suite.quarantine
    verdict = "crashed" if kind in ("exits", "is_killed") else plain
    if verdict in ("failed", "error", "crashed"):
        verdict = "flaky" if _is_flaky(suite, kind) and not quarantined else "quarantined" if quarantined else verdict
    if not suite.leaks:
        return {verdict}
    # pytest blames the teardown on the last test of each process, which differs from plain pytest's.
    allowed = {verdict, "quarantined"} if quarantined else {verdict, "error", *["flaky"] * suite.retries}
    if plain == "error" and kind in BODIES:
        allowed |= {"skips": {"skipped"}, "xfails": {"xfailed"}}.get(kind, {"passed", "skipped"})
    return allowed
