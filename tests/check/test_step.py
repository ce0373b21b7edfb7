"""The check step, in real containers."""

import pytest

from tests.check.artifacts import CALLER_C, CONSUMER, HEADER, LOAD, cxx, fat_binary, wheel

BUILD = "[steps.build]\nrun = 'cp -r made/. \"$PIPELINE_OUT\"'\n\n[steps.check]\nkind = 'check'\nneeds = ['build']\n"


def checks(ran, step="check-cpu"):
    return {found["name"]: found for found in ran.step(step)["findings"]["checks"]}


def test_a_good_wheel_passes_in_a_container_without_the_source_tree(project, compiler):
    files = {
        "demo/__init__.py": LOAD,
        "demo/libuser.so": compiler.library("libuser.so"),
        "demo/lib/libdemo.so": compiler.library("libdemo.so", cxx("demo")),
        "demo/include/demo.h": HEADER,
    }
    wheel(project.root / "made", files)
    keys = """
        abi = "cxx11"
        max-size = "1m"
        assertions = ["demo.library.answer() == 42", "import importlib.util; not importlib.util.find_spec('pytest')"]
        scripts = ["ci/smoke.py"]
        consumer = { source = "ci/main.cpp", libraries = ["demo"] }
    """
    smoke = "import demo, os\nassert os.listdir(os.environ['PIPELINE_SRC']) == ['ci']\nassert not os.listdir()\n"
    project.configure(BUILD + keys, {"ci/smoke.py": smoke, "ci/main.cpp": CONSUMER, "demo/__init__.py": "1/0"})
    ran = project.run("check-cpu")
    assert {name for name, found in checks(ran).items() if found["status"] != "passed"} == {"platform-tag", "gpu-archs"}
    assert ran.step("check-cpu")["findings"]["summary"] == "10 passed, 2 skipped"
    assert [(root / "venv").exists() for root in project.root.glob(".pipeline/work/cpu/check-*/root")] == [False]


def test_an_unresolved_library_fails_the_step(project, compiler):
    library = compiler.library("libuser.so", CALLER_C, compiler.library("libabsent.so.1"))
    wheel(project.root / "made", {"demo/__init__.py": LOAD, "demo/libuser.so": library})
    ran = project.configure(BUILD).run("check-cpu", expect=1)
    assert {name for name, found in checks(ran).items() if found["status"] == "failed"} == {"dependencies", "imports"}
    assert "demo/libuser.so needs libabsent.so.1" in ran.step("check-cpu")["reason"]


def test_an_installed_folder_is_checked_in_a_container(engine, check, tmp_path):
    package = tmp_path / "site packages/demo"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("import neighbour")
    (package.parent / "neighbour.py").write_text("")
    report = check(package, "--assert", "demo.__file__.startswith('/pipeline/')")
    assert (report.code, report.named("passed")) == (0, {"imports", "assertions"})


def test_the_targets_archs_are_what_a_folder_of_results_must_hold(offline, compiler):
    library = compiler.with_section("libkernels.so", ".nv_fatbin", fat_binary(sass=[80]))
    target = "[image]\n[targets.cuda]\ndevice = 'cuda'\ntoolkit = '13.0'\narchs = [80, 90]\n"
    offline.configure(target + BUILD + "static = true", {"made/lib/libkernels.so": library.read_bytes()})
    ran = offline.run("check-cuda", "--runtime", "host", expect=1)
    assert "no machine code for 90 in lib/libkernels.so" in ran.step("check-cuda")["reason"]


def test_each_of_several_wheels_is_checked_and_may_supply_another(offline, compiler):
    base = compiler.library("libcore.so")
    wheel(offline.root / "made", {"base/libcore.so": base}, name="base")
    wheel(offline.root / "made", {"demo/libuser.so": compiler.library("libuser.so", CALLER_C, base)}, requires=["base"])
    ran = offline.configure("[image]\n" + BUILD + "only = ['dependencies']").run("check-cpu", "--runtime", "host")
    found = ran.step("check-cpu")["findings"]["checks"]
    assert [(each["facts"]["artifact"][:4], each["status"]) for each in found] == [
        ("base", "passed"),
        ("demo", "passed"),
    ]


def test_a_step_with_nothing_to_look_at_fails(offline):
    ran = offline.configure("[image]\n" + BUILD, {"made/notes.txt": ""}).run("check-cpu", "--runtime", "host", expect=1)
    assert "every check was skipped" in ran.step("check-cpu")["reason"]


@pytest.mark.slow
def test_the_images_local_version_of_a_dependency_is_the_one_that_is_checked(offline, compiler):
    """The index has a `six`, but not the image's 1.0+local."""
    base = compiler.library("libsix.so", cxx("six"), "namespace six { int version() { return 1; } }")
    made = wheel(
        offline.root / "links",
        {"six/__init__.py": "LOCAL = True", "six/libsix.so": base},
        name="six",
        version="1.0+local",
    )
    user = compiler.library("libuser.so", cxx("demo"), "namespace six { int version(); } auto p = six::version;", base)
    wheel(offline.root / "made", {"demo/__init__.py": "", "demo/libuser.so": user}, requires=["six"])
    image = f"[image]\npip = ['six==1.0+local']\nfind-links = ['{made.parent.name}']\n"
    offline.configure(image + BUILD + "assertions = ['import six; six.LOCAL']")
    found = checks(offline.run("check-cpu", "--runtime", "host"))
    assert (found["assertions"]["status"], found["dependency-abi"]["status"]) == ("passed", "passed")
