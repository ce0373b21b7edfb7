"""Which of our code is in a step's key: all that can run for it, and no report or command."""

import shutil
import sys
from pathlib import Path

import grimp
import pytest

from pipeline.common.locations import PACKAGE
from pipeline.common.registry import KINDS, RUNTIMES
from pipeline.execution.jobs import steps
from pipeline.execution.workspaces import own_code, step_code
from tests.support.projects import commit

PACKAGES = sorted({place.partition(":")[0].rpartition(".")[0] for place in KINDS.built_in.values()})


def in_key(package, runtime="host"):
    return step_code.reachable(step_code.starting_points(package, runtime))


def test_it_has_every_module_that_grimp_finds_imported_and_none_that_only_shows_or_plans():
    graph = grimp.build_graph("pipeline", cache_dir=None)
    for package in PACKAGES:
        for runtime in RUNTIMES.built_in:
            found = in_key(package, runtime)
            names = {
                f"pipeline/{file}".removesuffix(".py").removesuffix("/__init__").replace("/", ".") for file in found
            }
            imported = {
                each for name in names & graph.modules for each in graph.find_modules_directly_imported_by(name)
            }
            assert imported - names <= {"pipeline"}
            outside = ("cli/", "ci/", "bisect/", "debugging/", "replay/", "scaffold/", "reports/", "sessions.py")
            allowed = {"reports/__init__.py", "reports/junit.py"} if package.endswith(".testing") else set()
            assert {file for file in found if file.startswith(outside)} <= allowed, package


def test_it_has_every_file_that_runs_for_a_step(run, offline, monkeypatch):
    executed, perform = {}, steps.perform

    def traced(run, job, task):
        files = executed.setdefault(job.step.package, set())
        sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
        try:
            return perform(run, job, task)
        finally:
            sys.setprofile(None)

    monkeypatch.setattr(steps, "perform", traced)
    commit(offline.root.parent / "up", {"u": ""})
    config = (
        '[sources.up]\nurl = "../up"\n[steps.build]\nrun = "true"\n[steps.test]\nkind = "scripts"\nneeds = ["build"]\n'
    )
    assert run(offline.configure(config + 'scripts.one = { run = "true" }'), "test-cpu")["test"].status == "passed"
    assert len(executed) == 2
    for package, files in executed.items():
        ours = {str(Path(file).relative_to(PACKAGE)) for file in files if file.startswith(f"{PACKAGE}/")}
        assert len(ours) > 30
        # The scheduler hands each line of the log to the console, which gives nothing back.
        assert ours - in_key(package) <= {"execution/scheduler.py", "reports/base.py"}


@pytest.mark.parametrize(
    ("file", "changed"),
    [
        ("reports/html.py", set()),
        ("cli/version.py", set()),
        ("steps/publish/step.py", set()),
        ("steps/wheel/agent/new.c", {"wheel"}),
        ("steps/check/profiles/pytorch.toml", {"check"}),
        ("agent/launcher.py", {"shell", "wheel", "check"}),
        ("runtimes/host.py", {"shell", "wheel", "check"}),
        ("runtimes/docker/runtime.py", set()),
    ],
)
def test_a_changed_file_misses_only_the_kinds_that_can_load_it(copy, monkeypatch, file, changed):
    def digests():
        for function in vars(step_code).values():
            if hasattr(function, "cache_clear"):
                function.cache_clear()
        kinds = ("shell", "wheel", "check")
        return {
            (kind, step_code._digest(step_code.starting_points(f"pipeline.steps.{kind}", "host"), ())) for kind in kinds
        }

    before = digests()
    with monkeypatch.context() as patch:
        patch.setattr(own_code, "PACKAGE", copy)
        (copy / file).write_bytes(
            b"# changed\n" + ((PACKAGE / file).read_bytes() if (PACKAGE / file).exists() else b"")
        )
        after = digests()
        shutil.copy(PACKAGE / file, copy / file) if (PACKAGE / file).exists() else (copy / file).unlink()
    assert digests() == before
    assert {kind for kind, _ in after - before} == changed


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    return shutil.copytree(
        PACKAGE, tmp_path_factory.mktemp("copy") / "pipeline", ignore=shutil.ignore_patterns("*.pyc")
    )
