"""Cells, the sessions that choose them, and the jobs that they need across targets."""

import random
import sys

import pytest

from pipeline import sessions
from pipeline.common.errors import ConfigError
from pipeline.model.config import names
from pipeline.model.flags import Flags
from pipeline.planning.facts import plan_project
from pipeline.planning.loading import load
from pipeline.storage.store import Store
from tests.support.inprocess import call

CUDA = """
[image]
pip = ["numpy", "{% if device == 'cuda' %}only-gpu=={{ toolkit }}{% endif %}"]
[targets.cpu]
[targets.cuda]
device = "cuda"
matrix = { python = ["3.11", "3.12"], toolkit = ["12.8", "13.0"], torch = ["2.12.0", "2.13.0"] }
exclude = [{ toolkit = "12.8", torch = "2.13.0" }]
image.pip = ["torch=={{ matrix.torch }}"]
env.TORCH = "{{ matrix.torch }}"
[steps.build]
run = "true"
[steps.new]
run = "true"
when = "matrix.torch is defined and matrix.torch == '2.13.0'"
image.pip = ["helper=={{ matrix.torch }}"]
[steps.all]
run = "true"
once = true
needs = ["build", "new"]
"""


def plan(project, *words, **flags):
    return plan_project(load(project.root), words, Flags(**flags), Store(project.cache), print)


def running(project, *words, **flags):
    return [str(job.id) for job in plan(project, *words, **flags).jobs if not job.skip]


def test_a_cells_values_reach_its_keys_image_variables_and_conditions(offline):
    found = plan(offline.configure(CUDA), "ci-cuda")
    cell = "cuda-py3.11-toolkit13.0-torch2.13.0"
    target, jobs = found.targets[cell], {str(job.id): job for job in found.jobs}
    assert (target.cell_of, target.python, target.toolkit) == ("cuda", "3.11", "13.0")
    assert target.matrix == {"python": "3.11", "toolkit": "13.0", "torch": "2.13.0"}
    config = load(offline.root).config
    assert (*config.image.pip, *config.targets[cell].image.pip) == ("numpy", "only-gpu==13.0", "torch==2.13.0")
    assert config.targets["cpu"].image.pip == ()
    assert jobs[f"build-{cell}"].env["TORCH"] == jobs[f"build-{cell}"].env["PIPELINE_MATRIX_TORCH"] == "2.13.0"
    assert jobs[f"new-{cell}"].step.image.pip == ("helper==2.13.0",)
    assert sum(name.startswith("build") for name in jobs) == 6
    assert [need.target for need in jobs["all"].ids_of("new")] == [cell, cell.replace("3.11", "3.12")]


@pytest.mark.parametrize(
    ("words", "select", "count"),
    [
        (["build-cuda"], [], 6),
        (["build-*"], [], 7),
        (["build-*-py3.12-*"], [], 3),
        (["build-cuda"], [("python", "3.12"), ("toolkit", "13.0")], 2),
        (["build-cuda"], [("python", "3.11,3.12"), ("torch", "2.13*")], 2),
        (["build-*"], [("python", "3.12")], 4),
        (["build-*"], [("device", "cpu")], 1),
        (["new-cuda"], [], 2),
        (["all"], [], 7 + 2 + 1),
        (["all"], [("target", "cuda"), ("python", "3.11")], 3 + 1 + 1),
    ],
)
def test_sessions_globs_and_select_choose_cells(offline, words, select, count):
    assert len(running(offline.configure(CUDA), *words, select=select)) == count


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("build-cuda --select pyton=3.12", "unknown axis 'pyton'. Did you mean 'python'?"),
        ("build-cuda --select python=3.1", "python is never '3.1'"),
        ("build-cuda --select toolkit=12.8 --select torch=2.13.0", "build-cuda has no cell with toolkit=12.8 and"),
        ("new-cuda --select torch=2.12.0", "new-cuda does not apply"),
        ("shell-cuda", "a shell opens in one cell"),
        ("all-cuda", "there is no session"),
        ("nothing-*", "there is no session"),
    ],
)
def test_a_mistake_on_the_command_line_exits_2(offline, arguments, message):
    assert message in call(offline.configure(CUDA), "run", *arguments.split(), "--dry-run", expect=2)


@pytest.mark.parametrize("use", ["{{ matrix.arch }}", "{{ matrix.gpu.arch }}", "{{ matrix.gpu['arch'] }}"])
def test_an_entry_may_resemble_a_key_if_it_is_used(offline, use):
    config = f"[targets.t]\nmatrix.gpu = [{{ arch = 'a' }}]\nenv.A = \"{use}\"\n[steps.s]\nrun = ''"
    assert len(running(offline.configure(config), "s-t")) == 1


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("matrix.a = [1]\nexclude = [{ b = 1 }]", r"exclude\[0\]: unknown axis 'b'"),
        ("matrix.a = [1, 2]\nexclude = [{ a = 3 }]", "matches no cell: a is never '3'"),
        ("matrix.a = [1, 2]\nexclude = [{ a = [1, 3] }]", "a is never '3'"),
        ("matrix.a = [{ x = 1, y = 1 }, { x = 2, y = 2 }]\nexclude = [{ x = 1, y = 2 }]", "matches no cell"),
        ("matrix.a = [1]\nexclude = [{ a = 1 }]", "leaves no cell"),
        ("exclude = [{ a = 1 }]", "no `matrix`"),
        ("matrix.a = []", "at least one value"),
        ("matrix.a = [1, 1]", "both give cells the name 'a1'"),
        ("matrix.a = [2020-01-01]", "is not a number"),
        ("matrix.pyhton = ['3.12']", "Did you mean 'python'"),
        ("matrix.a = [{ name = 'cu130', devcie = 'cuda' }]", "a.devcie: unknown entry.*Did you mean 'device'"),
        ("matrix.a = [{}, {}]", "both give cells the name 'noa'"),
        ("matrix.python = ['2.7']", "not a Python version"),
        ("matrix.machine = ['arm']", "matrix.machine: unknown value 'arm'"),
        ("matrix = { python = ['3.12'], a = [{ python = '3.11' }] }", "both set `python`"),
        ("matrix.a = [1]\nimage.pip = ['{{ matrix.b }}']", "image.pip: for t-a1: unknown axis 'b'"),
        ("matrix.a = ['--pre']\nimage.pip = ['{{ matrix.a }}']", "one requirement per entry"),
        ("matrix.a = [1]\n[targets.t-a1]", "two targets or cells are named 't-a1'"),
        ("[steps.s]\nrun = ''\nshared-across = 'python'", "unknown axis 'python'"),
        ("[steps.t]\nrun = ''\nonce = true", "share a folder"),
    ],
)
def test_a_mistake_in_a_matrix_is_named(offline, table, message):
    with pytest.raises(ConfigError, match=message):
        load(offline.configure(f"[targets.t]\n{table}").root)


def test_tables_set_keys_together_and_each_cell_has_its_runner(offline):
    offline.configure("""
        [targets.t]
        env = { A = "1" }
        matrix.host = [{ machine = "x86_64", runs-on = "big" }, { machine = "aarch64", runs-on = "arm-{{ python }}" }]
        matrix.stack = [{ name = "old", python = 3.10, env.B = "{{ matrix.stack.torch }}", torch = 2.10 }]
        [steps.build]
        run = "true"
    """)
    found = plan(offline, "build-t")
    assert {name: (t.machine, t.runs_on) for name, t in found.targets.items()} == {
        "t-x86_64-old": ("x86_64", ("big",)),
        "t-aarch64-old": ("aarch64", ("arm-3.10",)),
    }
    assert found.jobs[0].env.items() >= {"A": "1", "B": "2.10"}.items()
    assert running(offline, "build-t", select=[("machine", "aarch64"), ("stack", "old")]) == ["build-t-aarch64-old"]


def test_nox_can_tell_all_cells_apart(offline):
    choices = ["12.1", "12.10", "1", "01", "1.0", "1e0", "0x1", "a-1.0", "a-1.00", "x", "if", "1_0", "10", "é1é2"]
    generator = random.Random(0)
    for _ in range(20):
        axes = {axis: generator.sample(choices, 3) for axis in ("v", "w2")}
        config = load(offline.configure(f"[targets.t.matrix]\nv = {axes['v']}\nw2 = {axes['w2']}").root).config
        assert len({names.as_nox_compares(f"b-{name}") for name in config.targets}) == 9


def test_cells_share_an_abi3_build_with_the_oldest_python_but_not_with_a_free_threaded_one(offline):
    offline.configure("""
        [targets.t]
        matrix = { python = ["3.12", "3.9", "3.14t"], v = [1, 2] }
        [steps.build]
        kind = "wheel"
        shared-across = "python"
        [steps.test]
        kind = "pytest"
        install = ["build"]
    """)
    assert running(offline, "test-t-py3.12-v2") == ["build-t-py3.9-v2", "test-t-py3.12-v2"]
    built = [f"build-t-py{python}-v{v}" for python in ("3.9", "3.14t") for v in (1, 2)]
    assert running(offline, "build-t") == built
    assert sorted(name for name in running(offline, "ci-t") if "build" in name) == sorted(built)


def test_one_shard_is_not_enough_for_a_step_that_runs_once(offline):
    offline.configure("[steps.test]\nkind = 'pytest'\n[steps.after]\nonce = true\nneeds = ['test']\nrun = ''")
    assert running(offline, "ci-cpu") == ["test-cpu", "after"]
    assert running(offline, "ci-cpu", shard=(1, 2)) == ["test-cpu"]
    assert "it needs all shards of test" in call(offline, "run", "after", "--shard=1/2", "--dry-run", expect=2)


def test_a_listing_leaves_out_a_hundred_cells_and_a_glob_is_a_session(offline, monkeypatch):
    axis = list(range(10))
    offline.configure(f"[targets.t.matrix]\na = {axis}\nb = {axis}\n[steps.build]\nrun = ''")

    def registered(*argv):
        monkeypatch.setattr(sys, "argv", ["nox", *argv])
        return sessions._runs(load(offline.root).config, "")

    assert len(registered("-l")) == 6
    assert "100 cells" in registered("-l")["build-t"]
    assert "build-t-a3-b4" in registered("-l", "-k", "build")
    assert "build-t-a3-b4" in registered("-s", "build-t-a3-b4", "--", "-l")
    assert "build-t-a3-*" in registered("-s", "build-t-a3-*")
    assert call(offline, "cells", "--select", "a=3", "--select", "b=4") == "t-a3-b4  a=3 b=4\n"


@pytest.mark.parametrize("axes", ["a-b = [1], a_b = [2]", "a-b = [1], A-B = [2]", "a-b = [1], t = [{ a_b = 2 }]"])
def test_two_values_cannot_share_a_variable(offline, axes):
    offline.configure(f"[targets.t]\nmatrix = {{ {axes} }}\n[steps.build]\nrun = ''")
    assert "give the same variable name" in call(offline, "run", "build-t", "--dry-run", expect=2)
