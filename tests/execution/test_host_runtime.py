import os
import threading
from pathlib import Path

import pytest

from pipeline.common.errors import MachineError
from pipeline.common.progress import Progress
from pipeline.devices.leases import lease
from pipeline.model.plan import Recipe
from pipeline.runtimes.host_paths import on_host
from pipeline.runtimes.host_toolkit import compiler_versions
from tests.devices.stand_ins import program, vendor_tools
from tests.support.inprocess import call
from tests.support.projects import Project

AT_THE_ROOT = r"""
    % | cd %/src | cd "%/src" | cd '%' | A=%/x:%/y | A="%/x" | echo >%/out/f | cc -I%/a -isystem%/b -L"%/c" @%/args
    | cc -Wl,-rpath,%/lib | ${A:-%/x} ${A-%} ${A#%/} | $(%/tool) `%/tool` | a;%/b&&%/c | open(f"%/{a}") | file://%/x
    | sh -c "cd \"%/src\""
"""
ELSEWHERE = r"""
    "$PIPELINE_SRC"% | $A% | ${A}% | "${A}"%/x | $A"%" | "$A""%" | 'a'% | $(pwd)% | "$(pwd)"% | `pwd`% | .% | ~% | *%
    | [ab]% | é% | a\ % | $@% | $1% | a-% | a+% | c++% | https:/% | https://host% | %s | %.toml | %-x
"""


@pytest.mark.parametrize(("texts", "expected"), [(AT_THE_ROOT, "/work/root"), (ELSEWHERE, "/pipeline")])
def test_only_a_path_that_starts_at_the_root_is_translated(texts, expected):
    for text in map(str.strip, texts.split("| ")):
        assert on_host(text.replace("%", "/pipeline"), Path("/work/root")) == text.replace("%", expected)


@pytest.mark.parametrize("checkout", ["plain", "it's my $HOME"])
def test_a_project_with_a_folder_named_pipeline(tmp_path, run, checkout):
    offline = Project(tmp_path / checkout, tmp_path / "cache")
    script = 'cd /pipeline/src; cat "$PIPELINE_SRC"/pipeline/file "$(pwd)"/pipeline/file > /pipeline/out/both'
    offline.configure(f"[steps.a]\nrun = '{script}'", {"pipeline/file": "x"})
    assert run(offline, "a-cpu")["a"].status == "passed"
    assert (offline.out("a") / "both").read_text() == "xx"


def nvcc(folder, version):
    program(folder / "bin/nvcc", f"echo 'Cuda compilation tools, release {version}, V{version}.88'")


def versions(toolkit, env, device="cuda"):
    recipe = Recipe(device=device, base=None, dockerfile="", files={}, toolkit=toolkit)
    return list(compiler_versions(recipe, {name: str(value) for name, value in env.items()}, Progress()).values())


def test_every_compiler_that_a_build_may_pick_must_be_of_the_toolkit(tmp_path):
    nvcc(tmp_path / "old", "12.6")
    nvcc(tmp_path / "new", "13.0")
    old = {"PATH": tmp_path / "old/bin"}
    assert versions("12.6", old) == versions("12", old) == versions("12.6.3", old) == versions(None, old) == ["12.6"]
    for toolkit in ("13.0", "12.8", "1"):
        with pytest.raises(MachineError, match=r"is version 12\.6"):
            versions(toolkit, old)
    for other in ({"CUDA_HOME": tmp_path / "new"}, {"CUDACXX": tmp_path / "new/bin/nvcc"}):
        with pytest.raises(MachineError, match=rf"from {next(iter(other))}\) is version 13\.0"):
            versions("12.6", old | other)
    program(tmp_path / "old/bin/mcc", "echo clang")
    with pytest.raises(MachineError, match="does not tell its version"):
        versions("4.3.0", old, "musa")


def test_a_run_on_the_host_refuses_another_toolkit(offline, tmp_path):
    nvcc(tmp_path, "13.0")
    config = '[image]\n[targets.cuda]\ndevice = "cuda"\ntoolkit = "12.6"\n[steps.a]\nrun = "true"'
    env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    assert "needs toolkit 12.6" in call(offline.configure(config), "run", "a-cuda", "--runtime=host", env=env, expect=3)


def test_waiting_for_a_gpu_does_not_count_towards_the_timeout(offline, run, tmp_path, monkeypatch):
    vendor_tools(tmp_path / "bin")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("PIPELINE_GPU_LOCKS", str(tmp_path / "locks"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    offline.configure('[targets.cuda]\ndevice = "cuda"\n[steps.a]\ngpus = 1\ntimeout = 3\nrun = "true"')
    held = lease("cuda", 1, 1, threading.Event())
    held.__enter__()
    threading.Timer(4, held.__exit__, (None, None, None)).start()
    assert run(offline, "a-cuda")["a"].status == "passed"
