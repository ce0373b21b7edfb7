"""`caches`: folders that outlive the run."""

import json

import pytest

from tests.support.inprocess import call
from tests.support.projects import Project

KEYS = 'caches = { jit = "JIT" }\ncache = false\n'
COUNT = """run = 'echo x >> "$JIT/runs"; wc -l < "$JIT/runs" > $PIPELINE_OUT/runs'\n"""
BUILD = f"[steps.build]\n{KEYS}{COUNT}"
TEST = f'[steps.test]\nkind = "scripts"\n{KEYS}scripts.one.{COUNT}'


def runs(run, project, step="build", **flags):
    """How many runs the folder has seen, and the result's label."""
    record = run(project, f"{step}-cpu", **flags)[step]
    assert record.status == "passed", record.reason
    return int(next(project.out(step).rglob("runs")).read_text()), record.build


def test_a_checkouts_steps_share_it_by_name_unless_their_secrets_differ(run, offline, tmp_path, monkeypatch):
    other, secret = BUILD.replace("build]", "other]"), BUILD.replace("build]", 'secret]\nsecrets = ["TOKEN"]')
    monkeypatch.setenv("TOKEN", "made-up-93c1e7a05b")
    offline.configure(BUILD + other + secret)
    assert [runs(run, offline, step)[0] for step in ("build", "build", "other", "secret", "secret")] == [1, 2, 3, 1, 2]
    assert runs(run, Project(tmp_path / "second", offline.cache).configure(BUILD))[0] == 1


def test_what_may_be_released_is_built_without_them_and_tests_keep_theirs(run, offline, tmp_path):
    offline.configure(BUILD + TEST)
    assert runs(run, offline) == (1, "incremental")
    assert runs(run, offline, export=tmp_path / "one") == (1, "clean")
    assert runs(run, offline, no_cache=True) == (1, "clean")
    assert runs(run, offline, "test", export=tmp_path / "two") == (2, "clean")
    assert runs(run, offline, "test", no_cache=True) == (1, "clean")
    assert runs(run, offline) == (3, "incremental")


def test_a_result_that_saw_them_is_not_reused_for_a_release(run, offline, tmp_path):
    runs(run, offline.configure(BUILD))
    assert runs(run, offline.configure(BUILD.replace("cache = false", "")))[0] == 2
    assert runs(run, offline, export=tmp_path / "export") == (1, "clean")


def test_du_clean_and_the_size_limit_know_them(run, offline):
    large = BUILD.replace("echo x", 'head -c 300000 /dev/urandom > "$JIT/model"; echo x')
    runs(run, offline.configure(large))
    assert json.loads(call(offline, "du", "--json"))["cache"]["parts"]["steps' caches"] >= 300000
    call(offline, "clean")
    assert [runs(run, offline)[0] for _ in range(2)] == [1, 2]
    offline.configure(f'[cache]\nmax-size = "200k"\n{large}')
    assert [runs(run, offline)[0] for _ in range(2)] == [3, 1]


@pytest.mark.parametrize("keys", ['caches = {"../up" = "A"}', 'caches = {a = "A B"}', 'caches.a = "A"\nenv.A = "1"'])
def test_a_bad_name_or_variable_is_refused(offline, keys):
    offline.configure(f'[steps.build]\nrun = "true"\n{keys}')
    assert "steps.build.caches" in call(offline, "run", "build-cpu", expect=2)


@pytest.mark.slow
def test_what_make_built_in_one_is_built_again_after_an_edit(project):
    script = """run = 'make OUT="$JIT/copy" && cp "$JIT/copy" $PIPELINE_OUT/'"""
    project.configure(f"[steps.build]\n{KEYS}{script}", {"Makefile": b"$(OUT): value\n\tcp value $@\n"})
    for value in "12":
        project.write({"value": value}).run("build-cpu")
        assert (project.out("build") / "copy").read_text() == value
