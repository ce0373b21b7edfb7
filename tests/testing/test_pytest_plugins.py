"""Much-used pytest plugins give the same verdicts in a step with two workers as under plain pytest."""

import subprocess
import sys

import pytest

from pipeline import cli
from tests.testing.beside_plain import Both

pytestmark = pytest.mark.slow

PACKAGES = """
pytest==9.2.0 pytest-cov==7.1.0 pytest-xdist==3.9.0 pytest-timeout==2.4.0 pytest-rerunfailures==16.7
pytest-randomly==5.1.0 pytest-order==1.5.0 pytest-dependency==0.6.1 pytest-asyncio==1.5.0 hypothesis==6.178.0
pytest-benchmark==5.3.1 pytest-mock==3.17.0 pytest-repeat==0.9.4 pytest-check==3.1.0
pytest-env==1.11.2 pytest-freezer==0.4.9 pyfakefs==6.3.2 syrupy==8.0.1
"""
FILLER = "import pytest\n@pytest.mark.parametrize('n', range(4))\ndef test_filler(n): pass"

# By the plugin's module: its options, the tests, and the verdicts that plain pytest gives them.
PLUGINS = {
    "xdist.plugin": (
        "-n 2 --dist loadscope",
        """
        class TestSteps:
            seen = []
            @pytest.mark.parametrize("n", range(12))
            def test_step(self, n): self.seen.append(n); assert len(self.seen) == n + 1
        def test_bad(worker_id, testrun_uid): assert 0
        """,
        {"passed", "failed"},
    ),
    "pytest_timeout": (
        "--timeout 60",
        "@pytest.mark.timeout(0.2)\ndef test_slow(): time.sleep(60)",
        {"failed"},
    ),
    "pytest_rerunfailures": (
        "--reruns 1",
        "tries = []\ndef test_once(): tries.append(1); assert tries[1:]\ndef test_always(): assert 0",
        {"flaky", "failed"},
    ),
    "pytest_randomly": (
        "",
        "@pytest.mark.parametrize('n', range(8))\ndef test(n): assert 0",
        {"failed"},
    ),
    "pytest_order.plugin": (
        "",
        """
        seen = []
        @pytest.mark.order("last")
        def test_last(): assert len(seen) < 12
        @pytest.mark.parametrize("n", range(12))
        def test_step(n): seen.append(n)
        """,
        {"failed", "passed"},
    ),
    "pytest_dependency": (
        "",
        """
        from test_filler import test_filler as test_between
        @pytest.mark.dependency()
        def test_export(): pass
        @pytest.mark.parametrize("n", range(12))
        def test_other(n): pass
        @pytest.mark.dependency(name="load", depends=["test_export"])
        def test_load(): assert 0
        @pytest.mark.dependency(depends=["load"], scope="session")
        def test_use(): pass
        @pytest.mark.dependency(depends=["test_a.py::test_export"], scope="session")
        def test_by_id(): assert 0
        """,
        {"passed", "failed", "skipped"},
    ),
    "pytest_asyncio.plugin": (
        "--asyncio-mode=auto",
        "import asyncio\nasync def test_ok(): await asyncio.sleep(0)\nasync def test_bad(): assert 0",
        {"passed", "failed"},
    ),
    "_hypothesis_pytestplugin": (
        "",
        """
        from hypothesis import given, settings, strategies
        @settings(max_examples=5, deadline=None)
        @given(strategies.booleans())
        def test_bad(value): assert value
        """,
        {"failed"},
    ),
    "pytest_benchmark.plugin": (
        "--benchmark-max-time=0.01 --benchmark-autosave",
        "def test_ok(benchmark): benchmark(len, 'a')\ndef test_bad(benchmark): benchmark(len, 1)",
        {"passed", "failed"},
    ),
    "pytest_mock": (
        "",
        """
        def test_ok(module_mocker):
            for name in ("builtins.open", "json.dumps", "os.write", "os.fstat", "time.sleep"): module_mocker.patch(name)
        def test_next(): pass
        """,
        {"passed"},
    ),
    "pytest_repeat": ("--count 3", "def test_bad(request): assert '2' not in request.node.name", {"passed", "failed"}),
    "pytest_check.plugin": ("", "def test_bad(check): check.equal(1, 2); check.equal(1, 1)", {"failed"}),
    "pytest_env.plugin": ("-o env=COLOUR=red", "def test_ok(): assert os.environ['COLOUR'] == 'red'", {"passed"}),
    "pytest_freezer": (
        "",
        "@pytest.mark.freeze_time('2001-01-01')\ndef test_ok(freezer): freezer.move_to('2041-01-01')",
        {"passed"},
    ),
    "pyfakefs.pytest_plugin": (
        "",
        "def test_ok(fs_module): assert not os.path.exists('/usr')\ndef test_bad(fs_module): open('/etc/hosts')",
        {"passed", "failed"},
    ),
}  # fmt: skip


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    install = ["install", "--quiet", "--no-compile", "--target", folder, *PACKAGES.split()]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    return folder


@pytest.fixture
def with_plugin(packages, tmp_path, monkeypatch):
    def fill(plugin, options, files, settings=""):
        files = {**files, "pytest.ini": f"[pytest]\naddopts = -p {plugin} {options}"}
        both = Both(tmp_path, monkeypatch, {"PYTHONPATH": str(packages)})
        return both.fill(files, f"workers = 2\ntest-timeout = 100\n{settings}")

    return fill


@pytest.mark.parametrize("plugin", PLUGINS)
def test_the_same_verdicts_as_plain_pytest(with_plugin, plugin):
    options, tests, verdicts = PLUGINS[plugin]
    tests = "import os, time, pytest\n" + tests.replace("\n        ", "\n")
    project = with_plugin(plugin, options, {"test_a.py": tests, "test_filler.py": FILLER})
    plain, ours = project.plain(), project.step()
    assert {verdict for test, verdict in plain.verdicts.items() if test.startswith("test_a")} == verdicts, plain.output
    assert (ours.code, ours.verdicts, ours.suite.problems) == (plain.code, plain.verdicts, []), ours.output
    assert all(0 < test.seconds < 100 for test in ours.suite.tests)


def test_tests_that_name_each_other_stay_on_one_shard(with_plugin):
    files = {
        "test_a.py": "import pytest\n@pytest.mark.order(after='test_b.py::test_b')\ndef test_a(): pass",
        "test_b.py": "def test_b(): pass",
        "test_c.py": "import pytest\n@pytest.mark.dependency()\ndef test_c(): pass",
        "test_d.py": "from pytest_dependency import depends\n"
        "def test_d(request): depends(request, ['test_c.py::test_c'], 'session')",
    }
    project = with_plugin("pytest_order.plugin", "-p pytest_dependency", files)
    orders = sorted(order for index in (1, 2) for order in project.step(shard=(index, 2)).orders)
    assert orders == [["test_b", "test_a"], ["test_c", "test_d"]]


def test_the_coverage_threshold_is_for_all_workers_and_shards_together(with_plugin, tmp_path, capsys):
    lib = "def pick(first):\n    if first:\n        return 1\n    return 2\n"
    files = {f"test_{n}.py": f"import lib\ndef test(): lib.pick({n})" for n in (0, 1)}
    options = "--cov=lib --cov-branch --cov-fail-under=100"
    project = with_plugin("pytest_cov.plugin", options, files | {"lib.py": lib})

    def report():
        shards = [project.step(shard=(index, 2), workers=1) for index in (1, 2)]
        assert [shard.code for shard in shards] == [0, 0]
        return cli.main(["report", "-o", str(tmp_path / "report"), *(str(shard.folder) for shard in shards)])

    whole = project.step()
    assert (project.plain().code, whole.code, len(whole.orders), report()) == (0, 0, 2, 0), whole.output
    assert whole.output.count("TOTAL") == 1
    project.project.write({"lib.py": lib + "def unused():\n    return 3\n"})
    plain, whole = project.plain(), project.step()
    assert (plain.code, whole.code, report()) == (1, 1, 1)
    assert "Total coverage: 87.50%" in plain.output
    assert whole.reason == "coverage is 87.50%, and pytest-cov's fail-under is 100%"
    assert whole.reason in capsys.readouterr().err


def test_syrupy_finds_unused_snapshots_and_only_those_without_a_second_run(with_plugin):
    def project(names):
        stored = "# serializer version: 1\n" + "".join(f"# name: test_{name}\n  1\n# ---\n" for name in names)
        tests = "".join(f"def test_{name}(snapshot): assert 1 == snapshot\n" for name in "abcd")
        return with_plugin("syrupy", "", {"test_a.py": tests, "__snapshots__/test_a.ambr": stored})

    used = project("abcd")
    shard = used.step(shard=(1, 2), workers=1)
    assert (used.plain().code, used.step().code, shard.code, len(shard.suite.processes)) == (0, 0, 0, 1), shard.output
    unused = project("abcde")
    assert (unused.plain().code, unused.step(shard=(1, 2)).code) == (1, 1)
