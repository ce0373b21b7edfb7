"""examples/plugin, on the real engine."""

import base64
import os
from types import SimpleNamespace

import pytest

from pipeline.steps.testing.coverage.lcov import Coverage
from tests.devices.stand_ins import vendor_tools
from tests.migrations.support import edit, log, serving, suite, verdicts
from tests.support.projects import commit, git

pytestmark = pytest.mark.slow
EXAMPLE = "plugin"


@pytest.fixture(scope="module")
def sharded(new_copy):
    """Both shards with coverage, as two machines of CI would run them."""
    project = new_copy()
    shards = [project.nox("-s", "ci-cpu", "--", "--shard", f"{index}/2", "--coverage") for index in (1, 2)]
    return SimpleNamespace(project=project, shards=shards)


def covered(folder):
    coverage = Coverage()
    coverage.read((folder / "coverage/lcov.info").read_text().splitlines())
    return {(path, line) for path, file in coverage.files.items() for line, ran in file.lines.items() if ran}


def test_the_shards_part_the_python_tests(sharded):
    first, second = (verdicts(ran, "test-python-cpu") for ran in sharded.shards)
    assert first
    assert second
    assert first.keys().isdisjoint(second)
    assert list((first | second).values()) == ["passed"] * 6


def test_an_offline_bazel_runs_each_cpp_test_on_one_shard(sharded):
    parts = []
    for ran in sharded.shards:
        assert "Executed 1 out of 1 test: 1 test passes." in log(ran, "test-cpp-cpu")
        cases = [test for test in suite(ran, "test-cpp-cpu").tests if test.script]
        assert [case.verdict for case in cases] == ["passed"] * 2
        parts += [case.id.rpartition("::")[2] for case in cases]
    assert sorted(parts) == ["Adds", "Saturates", "StartsAtZero", "WaitsUnlessEarly"]


def test_coverage_is_merged_over_shards_and_languages(sharded):
    sharded.project.pipeline("report", *(ran.folder for ran in sharded.shards))
    report = sharded.project.root / ".pipeline/report"
    parts = [
        covered(ran.folder / "results/cpu" / step) for ran in sharded.shards for step in ("test-python", "test-cpp")
    ]
    assert covered(report) == set().union(*parts)
    assert {"csrc/graph.cc", "slimarray_lazy/__init__.py"} <= {path for path, _ in covered(report)}
    assert parts[1] != parts[3]
    assert "csrc/graph.cc" in (report / "coverage/html/index.html").read_text()


def test_the_gpu_runs_are_skipped_on_a_cpu_target(sharded):
    first, second = (verdicts(ran, "test-cpp-cpu") for ran in sharded.shards)
    assert (first | second)["early-sync"] == "skipped"
    assert sharded.shards[0].statuses["train-cpu"] == "skipped"


def test_the_gpu_runs_get_all_of_four_stand_in_gpus(example, tmp_path):
    vendor_tools(tmp_path)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PIPELINE_GPU_LOCKS": str(tmp_path)}
    ran = example.run("train-cuda", "--runtime=host", env=env)
    assert verdicts(ran, "train-cuda") == dict.fromkeys(["whole", "nested", "early-sync"], "passed")
    assert log(ran, "train-cuda").count("trained on 4 CUDA devices") == 3


def test_the_pin_brings_the_pull_request_with_its_submodule_and_the_patch(example):
    example.run("patch-cpu")
    tree = example.out("patch") / "slimarray"
    assert (tree / "include/slimarray/add.h").exists()
    assert (tree / "third_party/saturate/saturate.h").exists()
    assert "def register_backend" in (tree / "slimarray/__init__.py").read_text()

    example.write({".upstream-pin": None})
    assert "slimarray/add.h: No such file" in example.run("build-cpu", expect=1).output


def test_a_pull_request_is_tested_on_top_of_its_base(example):
    git(example.root, "branch", "feature")
    commit(example.root, {"test/test_base.py": "def test_of_the_base(): pass\n"})
    git(example.root, "switch", "feature")
    head = commit(example.root, {"test/test_feature.py": "def test_of_the_feature(): pass\n"})

    ran = example.run("test-python-cpu", "--rebase-onto=main", "-k", "of_the")
    expected = [f"test/test_{name}.py::test_of_the_{name}" for name in ("base", "feature")]
    assert verdicts(ran, "test-python-cpu") == dict.fromkeys(expected, "passed")
    assert (git(example.root, "rev-parse", "HEAD"), git(example.root, "status", "--porcelain")) == (head, "")


@pytest.fixture(scope="module")
def with_cache(new_copy, tmp_path_factory):
    """One run with a remote cache, a wheel that does not compile, and the GPU-only C++ run let through."""
    project, requests, password = new_copy(), [], "n0t-in-any-log"
    edit(project, "csrc/module.cc", "#include <Python.h>", "#error broken")
    edit(project, "pipeline.toml", "early-sync]\nwhen = \"device == 'cuda'\"", "early-sync]")
    (netrc := tmp_path_factory.mktemp("login") / "netrc").write_text(
        f"machine 127.0.0.1 login ci password {password}\n"
    )

    def answer(request):
        requests.append((request.command, request.headers["Authorization"]))
        return (200 if request.command == "PUT" else 404), b""

    with serving(answer) as url:
        ran = project.run("ci-cpu", "--keep-going", f"--set=remote-cache={url}", env={"NETRC": str(netrc)}, expect=1)
    login = base64.b64encode(f"ci:{password}".encode()).decode()
    return SimpleNamespace(project=project, ran=ran, requests=requests, password=password, login=login)


def test_keep_going_runs_the_cpp_tests_after_the_wheel_failed(with_cache):
    statuses = with_cache.ran.statuses
    assert [statuses[f"{step}-cpu"] for step in ("build", "test-python", "test-cpp")] == ["failed", "skipped", "passed"]


def test_the_early_sync_run_takes_its_own_tests(with_cache):
    found = verdicts(with_cache.ran, "test-cpp-cpu")
    early = {name: verdict for name, verdict in found.items() if name.startswith("early-sync::")}
    assert early == {"early-sync::Sync::WaitsUnlessEarly": "passed"}


def test_the_login_reaches_the_remote_cache_and_no_file(with_cache):
    assert set(with_cache.requests) == {(method, f"Basic {with_cache.login}") for method in ("GET", "PUT")}
    project = with_cache.project
    files = [path for root in (project.root, project.cache) for path in root.rglob("*") if path.is_file()]
    assert with_cache.ran.folder / "logs/test-cpp-cpu.log" in files
    for secret in (with_cache.password, with_cache.login):
        assert secret not in with_cache.ran.output
        assert [path for path in files if secret.encode() in path.read_bytes()] == []
