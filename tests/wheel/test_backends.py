"""Each real backend compiles only what changed, and gives what a clean build would."""

import hashlib
import json
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from tests.support.packages import make_wheel
from tests.support.projects import write
from tests.support.servers import serving

pytestmark = pytest.mark.slow

CONFIG = """
[steps.build]
kind = "wheel"
[steps.use]
install = ["build"]
run = "python -c 'import answer; print(\\"the answer is\\", answer.get())'"
"""
SOURCES = {
    "module.c": """
        #include <Python.h>
        int value(void);
        static PyObject *get(PyObject *self, PyObject *none) { return PyLong_FromLong(value()); }
        static PyMethodDef methods[] = {{"get", get, METH_NOARGS}, {0}};
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "answer", 0, -1, methods};
        PyMODINIT_FUNC PyInit_answer(void) { return PyModule_Create(&module); }
    """,
    "value.c": '#include "value.h"\nint value(void) { return VALUE; }\n',
    "value.h": "#define VALUE 1\n",
}


def pyproject(requirement, backend):
    system = f'[build-system]\nrequires = ["{requirement}"]\nbuild-backend = "{backend}"\n'
    return {"pyproject.toml": system + '[project]\nname = "answer"\nversion = "1"\n'}


BACKENDS = {
    "setuptools": pyproject("setuptools", "setuptools.build_meta")
    | {
        "setup.py": """
            from setuptools import Extension, setup
            setup(libraries=[("value", {"sources": ["value.c"]})], ext_modules=[Extension("answer", ["module.c"])])
        """
    },
    "scikit-build-core": pyproject("scikit-build-core", "scikit_build_core.build")
    | {
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.18)
            project(answer C)
            find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
            Python_add_library(answer MODULE WITH_SOABI module.c value.c)
            install(TARGETS answer DESTINATION .)
        """
    },
    "meson-python": pyproject("meson-python", "mesonpy")
    | {
        "meson.build": """
            project('answer', 'c')
            import('python').find_installation(pure: false).extension_module(
              'answer', 'module.c', 'value.c', install: true)
        """
    },
}


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_edit_to_a_header_compiles_one_file(project, backend):
    project.configure(CONFIG, SOURCES | BACKENDS[backend])
    assert "the answer is 1" in project.run("use-cpu").output
    ran = project.write({"value.h": "#define VALUE 2\n"}).run("use-cpu")
    assert "the answer is 2" in ran.output
    compiles = json.loads((ran.folder / "builds/build-cpu.json").read_text())["compiles"]
    compiled = [source for each in compiles if not each.get("cached") for source in each.get("sources", ())]
    assert [source for source in compiled if source.startswith("src/")] == ["src/value.c"]
    assert ran.step("build-cpu")["build"] == "clean"
    assert "installed " not in (ran.folder / "logs/build-cpu.log").read_text()


SETTINGS = {
    "scikit-build-core": (
        "CMakeLists.txt",
        "if(MORE)\nadd_compile_definitions(MORE)\nendif()\n",
        '[tool.scikit-build.cmake.define]\nMORE = "ON"\n',
    ),
    "meson-python": ("meson.build", "", '[tool.meson-python.args]\nsetup = ["-Dc_args=-DMORE"]\n'),
}


@pytest.mark.parametrize("backend", SETTINGS)
def test_a_setting_that_is_removed_from_pyproject_is_gone_from_the_wheel(project, backend):
    (script, lines, setting), files = SETTINGS[backend], SOURCES | BACKENDS[backend]
    header = "#ifdef MORE\n#define VALUE 2\n#else\n#define VALUE 1\n#endif\n"
    edits = {script: files[script] + lines, "value.h": header, "pyproject.toml": files["pyproject.toml"] + setting}
    assert "the answer is 2" in project.configure(CONFIG, files | edits).run("use-cpu").output
    ran = project.write({"pyproject.toml": files["pyproject.toml"]}).run("use-cpu")
    assert "the answer is 1" in ran.output


RUST = """
[image]
packages = ["rustc-web", "cargo-web"]
[steps.build]
kind = "wheel"
"""
CRATE = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'
PROGRAM = pyproject("maturin", "maturin") | {"src/main.rs": 'fn main() { println!("{}", 1 + number::get()); }'}
LIBRARY = {"Cargo.toml": CRATE.format("number"), "src/lib.rs": "pub fn get() -> i32 { 40 }"}


def run_program(project, folder):
    with zipfile.ZipFile(next(project.out("build").glob("*.whl"))) as wheel:
        (program := folder / "answer").write_bytes(wheel.read("answer-1.data/scripts/answer"))
    program.chmod(0o755)
    return subprocess.check_output([program], text=True).strip()


def test_with_keep_maturin_builds_vendored_crates_once(project, tmp_path):
    vendored = {f"vendor/number/{name}": text for name, text in LIBRARY.items()} | {
        "vendor/number/.cargo-checksum.json": '{"files": {}}',
        ".cargo/config.toml": '[source.crates-io]\nreplace-with = "own"\n[source.own]\ndirectory = "vendor"\n',
        "Cargo.toml": CRATE.format("answer") + '[dependencies]\nnumber = "1"\n',
    }
    with serving(tmp_path) as proxy:  # Should cargo go to a registry after all, it ends here.
        project.env["CARGO_HTTP_PROXY"] = proxy.url
        first = project.configure(RUST + 'keep = ["$PIPELINE_BUILD"]', PROGRAM | vendored).run("build-cpu").output
    assert "fetching" not in first
    assert re.findall(r"Compiling (\w+)", first) == ["number", "answer"]
    again = project.write({"src/main.rs": PROGRAM["src/main.rs"].replace("1 +", "2 +")}).run("build-cpu").output
    assert re.findall(r"Compiling (\w+)", again) == ["answer"]
    assert run_program(project, tmp_path) == "42"


def test_a_build_script_runs_again_when_a_file_changes_that_it_did_not_declare(project, tmp_path):
    script = """
        fn main() {
            println!("cargo:rerun-if-changed=build.rs");
            println!("cargo:rustc-env=NUMBER={}", std::fs::read_to_string("number.txt").unwrap());
        }
    """
    files = {"Cargo.toml": CRATE.format("answer"), "build.rs": script, "number.txt": "1"}
    project.configure(RUST, PROGRAM | files | {"src/main.rs": 'fn main() { println!(env!("NUMBER")); }'})
    project.run("build-cpu")
    project.write({"number.txt": "2"}).run("build-cpu")
    assert run_program(project, tmp_path) == "2"


def test_crates_from_a_registry_are_fetched_before_the_build(project, tmp_path):
    write(tmp_path / "crate/number-1.0.0", LIBRARY)
    crate = Path(shutil.make_archive(tmp_path / "number", "gztar", tmp_path / "crate", "number-1.0.0")).read_bytes()
    entry = {"name": "number", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    with serving(tmp_path / "registry") as server:
        registry = {"config.json": json.dumps({"dl": f"{server.url}/crates"}), "nu/mb/number": json.dumps(entry)}
        write(server.root, registry | {"crates/number/1.0.0/download": crate})
        mirror = f'[source.crates-io]\nreplace-with = "own"\n[source.own]\nregistry = "sparse+{server.url}/"\n'
        manifest = CRATE.format("answer") + '[dependencies]\nnumber = "1"\n'
        project.configure(RUST, PROGRAM | {"Cargo.toml": manifest, ".cargo/config.toml": mirror})
        assert "fetching the crates of Cargo.toml" in project.run("build-cpu").output
        assert run_program(project, tmp_path) == "41"
        assert "fetching" not in project.write({"edit": ""}).run("build-cpu").output
        failed = project.write({"Cargo.toml": manifest + 'absent = "1"'}).run("build-cpu", expect=1)
    assert re.match("fetching the crates of Cargo.toml failed: .*absent", failed.step("build-cpu")["reason"])


def test_an_extra_index_supplies_the_image_and_the_build(project, tmp_path):
    for name in ("np_in_image", "np_in_build"):
        make_wheel(tmp_path / "simple" / name.replace("_", "-"), name)
    with serving(tmp_path) as server:
        config = (
            f'[image]\npip = ["np_in_image"]\nextra-index-url = "{server.url}/simple"\n[steps.build]\nkind = "wheel"'
        )
        files = {
            "pyproject.toml": '[build-system]\nrequires = ["setuptools", "np_in_build"]',
            "setup.py": "import np_in_build, np_in_image, setuptools\nsetuptools.setup(name='a', version='1')",
        }
        assert project.configure(config, files).run("build-cpu").statuses["build-cpu"] == "passed"
