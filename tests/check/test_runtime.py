"""The probes and their verdicts, on the host runtime. test_step.py has the same path in a container."""

import sys

import pytest

from tests.check.artifacts import CALLER_C, CONSUMER, HEADER, LOAD, OLD_ABI, PYTHON, cxx, folder, tar_bytes, wheel

HOST = ("--runtime", "host")


@pytest.mark.slow
def test_a_wheel_is_imported_as_installed_and_not_from_the_current_folder(compiler, check, tmp_path, monkeypatch):
    monkeypatch.chdir(folder(tmp_path, {"forgotten.py": ""}))
    files = {"demo/__init__.py": LOAD, "demo/libuser.so": compiler.library("libuser.so"), "tests/__init__.py": "1/0"}
    artifact = wheel(tmp_path, files)
    report = check(artifact, *HOST, "--assert", "demo.library.answer() == 42")
    assert (report.code, report["imports"].detail, report["assertions"].status) == (0, "demo", "passed")
    report = check(artifact, *HOST, "--import", "demo,forgotten,pytest")
    assert [fault.split(":")[0] for fault in report["imports"].facts["faults"]] == ["import forgotten", "import pytest"]


def test_an_import_that_crashes_or_quits_fails(only, tmp_path):
    modules = {
        "fine": "",
        "crashes": "import os; os.abort()",
        "quits": "import sys; sys.exit(0)",
        "vanishes": "import os; os._exit(0)",
        "lingers": "import atexit, os; atexit.register(os.abort)",
    }
    folder(tmp_path, {f"{name}.py": code for name, code in modules.items()})
    assert only("imports", tmp_path, *HOST, "--import", ",".join(modules)).facts["faults"] == [
        "import crashes: was killed by SIGABRT",
        "import quits: it called exit(0)",
        "import vanishes: ended the interpreter before it was done",
        "import lingers: afterwards the interpreter was killed by SIGABRT",
    ]


def test_assertions_share_an_interpreter_and_survive_each_other(only, tmp_path):
    verdicts = {
        "import builtins; builtins.mark = 1; private = 2": None,
        "mark == 1": None,
        "private": "NameError",
        "1 + 1 == 3": "it is False",
        "assert False, 'my words'": "my words",
        "import sys; sys.__dict__.get('absent') or None": "it is None",
        "print('a call may give None')": None,
        "exit(0)": None,
        "exit(3)": "exit(3)",
        "def (": "SyntaxError",
        "# only a comment": "no code",
        "import os; os.abort()": "SIGABRT",
        "'still' != 'running'": None,
    }
    faults = only("assertions", tmp_path, *HOST, *(f"--assert={code}" for code in verdicts)).facts["faults"]
    expected = [(code, why) for code, why in verdicts.items() if why]
    assert len(faults) == len(expected)
    for fault, (code, why) in zip(faults, expected, strict=True):
        assert (fault.startswith(f"{code}: "), why in fault) == (True, True), fault


def test_a_probe_that_hangs_times_out(only, tmp_path):
    result = only("assertions", tmp_path, *HOST, "--timeout=0.5", "--assert=import time; time.sleep(600)")
    assert "timed out after 0.5 s" in result.detail


def test_scripts(only, tmp_path):
    package = folder(tmp_path / "demo", {"__init__.py": "VALUE = 1"})
    good = "\ufeffimport demo\r\nif __name__ == '__main__':\r\n    assert demo.VALUE == 1\r\n"
    folder(
        tmp_path, {"my check.py": good, "bad.py": "import demo\nif __name__ == '__main__':\n    assert demo.VALUE == 2"}
    )
    assert only("scripts", package, *HOST, "--script", tmp_path / "my check.py").status == "passed"
    assert "bad.py:3: assert demo.VALUE == 2" in only("scripts", package, *HOST, "--script", tmp_path / "bad.py").detail


@pytest.mark.parametrize(("needed", "status"), [("libmusa.so.99", "skipped"), ("libabsent.so.1", "failed")])
def test_only_a_missing_driver_excuses_an_import(compiler, only, tmp_path, needed, status):
    library = compiler.library("libuser.so", CALLER_C, compiler.library(needed))
    result = only("imports", folder(tmp_path / "demo", {"__init__.py": LOAD, "libuser.so": library}), *HOST)
    assert (result.status, needed in result.detail) == (status, True)


def test_a_folder_in_a_conda_environment_has_its_linked_libraries_and_its_python(compiler, check, tmp_path):
    helper = compiler.library("libhelper.so.2")
    files = {"lib/libhelper.so.2": helper, "lib/libuser.so": compiler.library("libuser.so", CALLER_C, helper)}
    python = f'#!/bin/sh\nLD_LIBRARY_PATH="${{0%/*}}/../lib" exec "{sys.executable}" "$@"\n'
    folder(tmp_path, files | {"conda-meta/history": "", "bin/python": python, "lib/site/demo/__init__.py": LOAD})
    (tmp_path / "bin/python").chmod(0o755)
    (tmp_path / "lib/site/demo/libuser.so").symlink_to("../../libuser.so")
    report = check(tmp_path / "lib/site/demo", *HOST)
    assert (report.code, report["format"].facts["libraries"], report["imports"].status) == (0, ["libuser.so"], "passed")


def test_a_package_for_another_system_is_not_run_and_needs_no_engine(macos_wheel, check, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")
    report = check(macos_wheel)
    assert (report.code, report["imports"].status) == (0, "skipped")
    assert "it is for macosx_11_0_arm64" in report["imports"].detail


def test_without_an_engine_the_static_results_stand_and_the_machine_is_blamed(compiler, check, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")
    report = check(wheel(tmp_path, {"demo.py": "", "libplain.so": compiler.library("libplain.so")}))
    assert (report.code, report["format"].status, report["imports"].status) == (3, "passed", "skipped")
    assert "--static" in report.error


@pytest.fixture
def consume(compiler, check, tmp_path):
    def run(source, *units):
        library = compiler.library("libdemo.so.1", *units or [cxx("demo")])
        archive = tmp_path / "demo.tar"
        archive.write_bytes(tar_bytes({"demo/include/demo.h": HEADER, "demo/lib/libdemo.so.1": library}))
        (tmp_path / "main.cpp").write_text(source)
        report = check(archive, *HOST, "--consumer", tmp_path / "main.cpp", "--only", "consumer,consumer-wrong-abi")
        return report["consumer"], report["consumer-wrong-abi"]

    return run


@pytest.mark.parametrize("flags", [[], [OLD_ABI]], ids=["cxx11", "pre-cxx11"])
def test_a_consumer_runs_with_the_right_abi_and_does_not_link_with_the_wrong_one(compiler, consume, flags):
    right, wrong = consume(CONSUMER, compiler.object(cxx("demo"), *flags))
    assert (right.status, wrong.status) == ("passed", "passed")
    assert [symbol.partition("(")[0] for symbol in wrong.facts["undefined"]] == ["demo::length"]


def test_a_consumer_with_a_wrong_result_fails_and_one_that_links_either_way_proves_nothing(consume):
    right, wrong = consume("int main() { return 7; }")
    assert (right.detail, wrong.status) == ("main.cpp: the run step exited with 7", "failed")
    assert "links with the wrong ABI too" in wrong.detail


@pytest.mark.parametrize(
    ("source", "status", "why"),
    [
        ("#if !_GLIBCXX_USE_CXX11_ABI\n#error old\n#endif\nint main() {}", "passed", "the compile step exited"),
        ("int absent(); int main() { return absent(); }", "failed", "it cannot be tested"),
    ],
)
def test_no_other_error_counts_as_the_expected_one(consume, source, status, why):
    right, wrong = consume(source)
    assert (right.status, wrong.status, why in wrong.detail) == (status, "failed", True)


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "status"), [([], "passed"), ([OLD_ABI], "failed")])
def test_an_extension_must_have_the_abi_of_its_dependency(compiler, check, tmp_path, flags, status):
    base = compiler.library("libbase.so", cxx("base"), "namespace base { int version() { return 1; } }")
    unit = compiler.object(
        cxx("demo") + "\nnamespace base { int version(); } int ask() { return base::version(); }", *flags
    )
    artifact = wheel(tmp_path, {"demo/libuser.so": compiler.library("libuser.so", unit, base)}, requires=["base"])
    dependency = wheel(tmp_path, {"base/lib/libbase.so": base}, name="base")
    report = check(artifact, *HOST, "--dependency", dependency)
    assert (report["dependency-libraries"].status, report["dependency-abi"].status) == ("passed", status)
    assert ("is pre-cxx11, but libbase.so of base is cxx11" in report["dependency-abi"].detail) == (status == "failed")


@pytest.mark.slow
def test_a_library_that_the_installed_dependency_lacks_fails(compiler, check, tmp_path):
    library = compiler.library("libuser.so", CALLER_C, compiler.library("libsix.so"))
    report = check(wheel(tmp_path, {"demo/libuser.so": library}, requires=["six"]), *HOST)
    assert (report["dependencies"].status, report.named("failed")) == ("passed", {"dependency-libraries"})
    assert "libsix.so is not in six as installed" in report["dependency-libraries"].detail


def test_a_wheel_that_cannot_be_installed_fails(only, tmp_path):
    artifact = wheel(tmp_path, {"demo.py": ""}, tag=f"pp{PYTHON}-none-any")
    assert "installing the wheels failed" in only("imports", artifact, *HOST).detail
