"""`pipeline compdb`, judged by real clangd. tests/analyze/test_step.py has it on PyTorch with setuptools."""

import os

import pytest

from pipeline.debugging.agent.debug_flags import Call
from tests.debugging import answer, clangd
from tests.support.inprocess import call


@pytest.mark.slow
def test_generated_headers_gccs_flags_and_an_incremental_build(offline):
    makefile = """
        all: $(PIPELINE_BUILD)/a.o $(PIPELINE_BUILD)/b.o
        $(PIPELINE_BUILD)/%.o: src/%.c
        \techo '#define BESIDE 1' >src/beside.h; echo '#define BUILT 1' >$(PIPELINE_BUILD)/built.h
        \tcd src; cc -fconserve-stack -Werror -I '../in clude' -I$(PIPELINE_BUILD) -DTEXT='"a b"' -c ../$< -o $@
    """
    source = "".join(f'#include "{name}.h"\n' for name in ("beside", "built", "own", "stdio", "omp"))
    source += "int f(void) { return BESIDE + BUILT + OWN + puts(TEXT); }\n"
    files = {"Makefile": makefile, "src/a.c": source, "src/b.c": source, "in clude/own.h": "#define OWN 1\n"}
    offline.write({"pipeline.toml": "[steps.build]\nrun = 'make'", **files})
    call(offline, "compdb", "build-cpu", "--runtime", "host")
    assert f"-I{offline.root}/in clude" in clangd.database(offline)["src/a.c"]
    assert clangd.errors(offline, "src/a.c") == []

    offline.write({"src/b.c": source + "int broken = nothing;\n"})  # Only this one is compiled again.
    assert "The build failed" in call(offline, "compdb", "build-cpu", "--runtime", "host", expect=1)
    assert list(clangd.database(offline)) == ["src/a.c", "src/b.c"]
    assert ["'nothing'" in error for error in clangd.errors(offline, "src/b.c")] == [True]
    assert not offline.out("build").exists()


def test_a_step_that_compiles_nothing_writes_no_database(offline):
    offline.write({"pipeline.toml": "[steps.build]\nrun = 'cc --version'"})
    assert "it compiled no C" in call(offline, "compdb", "build-cpu", "--runtime", "host", expect=1)
    assert not (offline.root / ".pipeline/compile_commands.json").exists()


def test_macros_and_folders_that_are_passed_straight_to_the_preprocessor():
    found = Call("/src", ["cc", "-Wp,-U_FORTIFY_SOURCE,-D_FORTIFY_SOURCE=3", "-Wp,-MMD,a.d,-Iinc", "-c", "a.c"])
    assert found.flags == ["-U_FORTIFY_SOURCE", "-D_FORTIFY_SOURCE=3"]
    assert (found.paths, found.sources) == ([("-I", "/src/inc")], {"/src/a.c": "c"})


def test_the_flags_of_nvcc(tmp_path):
    (tmp_path / "includes.rsp").write_text('-I"a b" -isystem=/torch')
    (tmp_path / "k.cpp").touch()
    command = "ccache /cuda/bin/nvcc --options-file includes.rsp --compiler-options -fPIC,-fno-gnu-unique -D A=1 -ccbin"
    command += " g++-12 -gencode=arch=compute_80,code=sm_80 --expt-relaxed-constexpr -std=c++17 -x cu -c k.cpp -o k.c"
    found = Call(str(tmp_path), command.split())
    assert (found.sources, found.host_compiler) == ({f"{tmp_path}/k.cpp": "cuda"}, "g++-12")
    assert found.flags == ["-fPIC", "-DA=1", "-std=c++17"]
    assert found.paths == [("-I", f"{tmp_path}/a b"), ("-isystem", "/torch")]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["scikit-build-core", "meson-python"])
def test_clangd_reads_the_images_headers_for_each_backend(project, backend):
    answer.configure(project, backend).pipeline("compdb", "build-cpu")
    database = clangd.database(project)
    assert list(database) == ["module.c", "value.c"]
    paths = [word.removeprefix("-I") for word in database["module.c"] if word.removeprefix("-I").startswith("/")]
    assert all(os.path.exists(path) and path.startswith(str(project.root)) for path in paths)
    assert any(os.path.exists(f"{path}/Python.h") for path in paths)
    assert clangd.errors(project, "module.c") == []
