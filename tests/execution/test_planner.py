"""The planner, from values alone: these tests have no project on disk."""

import builtins
import io
import os
from pathlib import Path

import pytest

from pipeline.common.errors import ConfigError
from pipeline.model.config.file import Config, Source
from pipeline.model.flags import Flags
from pipeline.model.plan import ProjectState, Recipe, SourcePlan
from pipeline.planning import lockfile
from pipeline.planning.outline import make_outline
from pipeline.planning.planner import Facts, make_plan
from pipeline.steps.shell.settings import ShellStep

CONFIG = Config(
    sources={"up": Source(url="up.git")},
    steps={
        "test": ShellStep(run="", install=("build",), pass_env=("FLAGS",)),
        "build": ShellStep(run=""),
        "docs": ShellStep(run="", default=False),
        "gpu": ShellStep(run="", when="device == 'cuda'"),
    },
)
SOURCE = SourcePlan(url="up.git", ref="main")
LOCKED, PINNED, IMPORTED = "a" * 40, "b" * 40, "c" * 40
LOCK = lockfile.Lock(sources={"up": lockfile.LockedSource(lockfile.source_request("up.git", SOURCE), LOCKED)})


def plan(session="ci-cpu", flags=None, **facts):
    outline = make_outline(CONFIG, Path("/nowhere"), [session], flags or Flags(), {"FLAGS": "-O3", "OTHER": "x"})
    images = {"cpu": Recipe(device="cpu", base=None, dockerfile="", files={})}
    return make_plan(outline, Facts(project=ProjectState(), images=images, sources={"cpu": {"up": SOURCE}}, **facts))


def test_the_same_values_give_the_same_plan_with_no_file_variable_or_chance(monkeypatch):
    first = plan(lock=LOCK)
    with monkeypatch.context() as patch:
        for module, name in [(builtins, "open"), (io, "open"), (os, "stat"), (os, "urandom"), (os, "environ")]:
            patch.setattr(module, name, None)
        second = plan(lock=LOCK)
    assert second == first


def test_jobs_come_after_their_needs_and_get_only_the_variables_that_they_name():
    jobs = {job.name: job for job in plan()[0].jobs}
    assert [(name, bool(job.skip)) for name, job in jobs.items()] == [("build", False), ("test", False), ("gpu", True)]
    assert [name for name, job in jobs.items() if job.env.keys() & {"FLAGS", "OTHER"}] == ["test"]
    assert "OTHER" not in jobs["test"].env
    assert [job.name for job in plan("docs-cpu")[0].jobs] == ["docs"]


@pytest.mark.parametrize(
    ("arguments", "ref"),
    [
        ({}, "main"),
        ({"lock": LOCK}, LOCKED),
        ({"lock": LOCK, "flags": Flags(pins=[("up", PINNED)])}, PINNED),
        ({"imported_commits": {"up": IMPORTED}}, IMPORTED),
    ],
)
def test_which_commit_wins(arguments, ref):
    assert plan(**arguments)[0].targets["cpu"].sources["up"].ref == ref


def test_an_import_may_not_contradict_the_lock():
    with pytest.raises(ConfigError, match="built with up at cccccccccccc, not at aaaaaaaaaaaa"):
        plan(lock=LOCK, imported_commits={"up": IMPORTED})


def test_an_outdated_lock_is_a_warning_and_with_locked_an_error():
    assert plan(lock=LOCK)[1] == ["pipeline.lock is out of date for image cpu. Run `pipeline lock`."]
    with pytest.raises(ConfigError, match="out of date for image cpu"):
        plan(flags=Flags(locked=True), lock=LOCK)
