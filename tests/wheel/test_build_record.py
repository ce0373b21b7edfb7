"""The build record, and the results that are bound to a kind of processor."""

import json
import shutil

import pytest

from pipeline.common import machine
from tests.support.built_wheels import WHEEL_STEP, package

ONE = {"one.c": "int one(void) { return 1; }\n", "two.c": "int two(void) { return 2; }\n"}


def recorded(project, step="build-cpu"):
    return json.loads((project.root / f".pipeline/runs/latest/builds/{step}.json").read_text())


@pytest.mark.slow
@pytest.mark.each_engine
def test_it_has_each_compile_however_the_compiler_is_called_and_cache_hits_too(project):
    script = """
        echo -O1 -DFROM_A_FILE >flags
        cc -c one.c @flags && /usr/bin/gcc -c two.c -o other.o && cc -shared one.o other.o -o both.so
        cc --version && ! cc -c missing.c && test -z "$(ldd both.so | grep pipeline)"
    """
    project.configure(f"[steps.build]\nrun = '''{script}'''", ONE)
    for flags, cached in (((), False), (("--no-cache",), True), ((), True)):
        project.run("build-cpu", *flags)
        one, two, link = recorded(project)["compiles"]
        assert (one["sources"], one["flags"]) == (["src/one.c"], ["-c", "-O1", "-DFROM_A_FILE"])
        assert (one.get("cached", False), two.get("cached", False)) == (cached, cached)
        assert link["objects"] == [one["outputs"]["src/one.o"], two["outputs"]["src/other.o"]]
        assert two["seconds"] > 0
        assert two["peak_memory"] > 1 << 20


def test_an_incremental_build_keeps_the_compiles_that_it_did_not_repeat(run, offline):
    script = "for f in one two; do [ $PIPELINE_BUILD/$f.o -nt $f.c ] || cc -c $f.c -o $PIPELINE_BUILD/$f.o; done"
    run(offline.configure(f"[steps.build]\nkeep = ['$PIPELINE_BUILD']\nrun = '{script}'", ONE), "build-cpu")
    before = recorded(offline)["compiles"]
    assert run(offline.write({"two.c": "int two;"}), "build-cpu")["build"].build == "incremental"
    after = recorded(offline)["compiles"]
    assert [each["sources"] for each in after] == [["src/one.c"], ["src/two.c"]]
    assert (after[0] == before[0], after[1] == before[1]) == (True, False)


def test_it_has_the_variables_and_options_that_the_project_consulted_but_no_variables_value(run, offline):
    files = ONE | {
        "settings.py": "import os\nos.getenv('A_SWITCH', 'FALSE'), 'GIVEN' in os.environ, os.environ.copy()",
        "CMakeLists.txt": 'project(demo C)\noption(DEMO_FAST "Go fast" ON)\nset(flags $ENV{DEMO_FLAGS})\n',
    }
    offline.configure(f"{WHEEL_STEP}env.GIVEN = 'its value'", package('cmake -B "$PIPELINE_BUILD/c" .', files))
    assert run(offline, "build-cpu")["build"].status == "passed"
    found = {switch.pop("name"): switch for switch in recorded(offline)["switches"] if switch.pop("type")}
    assert found == {
        "A_SWITCH": {"kind": "env", "value": "FALSE"},
        "GIVEN": {"kind": "env", "is_set": True},
        "DEMO_FAST": {"kind": "cmake", "value": "ON", "help": "Go fast", "choices": ["ON", "OFF"]},
        "DEMO_FLAGS": {"kind": "env"},
    }


@pytest.mark.parametrize(("flag", "elsewhere"), [("-march=native", "passed"), ("-mtune=native", "cached")])
def test_a_native_result_is_reused_only_on_its_kind_of_processor(run, offline, monkeypatch, flag, elsewhere):
    offline.configure(f"[steps.build]\nrun = 'cc {flag} -c one.c -o $PIPELINE_BUILD/one.o'", ONE)
    assert [run(offline, "build-cpu")["build"].status for _ in range(2)] == ["passed", "cached"]
    monkeypatch.setattr(machine, "processor", lambda: "another")
    step = run(offline, "build-cpu")["build"]
    assert (step.status, step.build) == (elsewhere, "clean")


def test_processors_differ_by_their_features_and_not_by_their_speed(tmp_path):
    def kind(flags, speed):
        shutil.rmtree(tmp_path / "proc", ignore_errors=True)
        (tmp_path / "proc").mkdir()
        (tmp_path / "proc/cpuinfo").write_text(f"model\t\t: 85\ncpu MHz\t\t: {speed}\nflags\t\t: {flags}\n")
        return machine.processor(tmp_path)

    assert kind("sse2 avx", 1) == kind("sse2 avx", 2) != kind("sse2", 1)
