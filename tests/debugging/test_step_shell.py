"""`pipeline shell`, and the debuggers in every shell."""

import os
import subprocess

import pytest

from tests.debugging import answer
from tests.debugging.test_develop import piped
from tests.support.inprocess import call
from tests.support.servers import serving
from tests.testing.suites import CMAKE_STEP, WHEEL_STEP

HOST = ("--runtime", "host")


def on_host(project, settings, files=None):
    return project.write({"pipeline.toml": settings, **(files or {})})


def test_the_shell_has_what_the_step_needs_and_the_step_has_not_run(offline):
    steps = """
        [steps.first]
        run = 'echo 41 >"$PIPELINE_OUT/n"'
        [steps.second]
        needs = ["first"]
        env.WORD = "it's"
        run = 'touch ran; echo "$WORD $(($(cat "$PIPELINE_STEP_FIRST/n") + 1))" | tee "$PIPELINE_OUT/n"'
    """
    output = piped(on_host(offline, steps), "test -e ran || echo fresh; cd /; rerun\n", "shell", "second-cpu", *HOST)
    assert "fresh\nit's 42\n" in output
    assert "second-cpu: passed" not in output
    assert not offline.out("second").exists()
    assert not (offline.root / "ran").exists()
    assert "second-cpu would run" in call(offline, "why", "second-cpu", *HOST)


def test_a_file_that_is_edited_or_added_in_the_shell_is_backed_up(offline):
    on_host(offline, "[steps.build]\nrun = 'cat a b'", {"a": "first\n", "b": "second\n"})
    assert "moved to" in piped(offline, "echo edit >>a; echo notes >new\n", "shell", "build-cpu", *HOST)
    assert piped(offline, "rerun\n", "shell", "build-cpu", *HOST).endswith("first\nsecond\n")
    kept = {file.name: file.read_text() for file in offline.root.glob(".pipeline/backups/*/src/*")}
    assert kept == {"a": "first\nedit\n", "new": "notes\n"}


def test_a_need_that_fails_opens_no_shell(offline):
    on_host(offline, "[steps.first]\nrun = 'exit 7'\n[steps.second]\nneeds = ['first']\nrun = 'true'")
    process = offline.start("shell", "second-cpu", *HOST, stdin=subprocess.PIPE)
    output = process.communicate("echo op''ened\n")[0]
    assert (process.returncode, "opened" in output, "first-cpu failed" in output) == (1, False, True)


def test_rerun_takes_the_name_of_a_script(offline):
    steps = """
        [steps.test]
        kind = "scripts"
        prepare = "echo prepared >note"
        scripts."a b" = { run = 'echo "$(cat note) $WORD"', env = { WORD = "'{{ device }}'" } }
    """
    output = piped(on_host(offline, steps), "rerun; rerun 'a b'\n", "shell", "test-cpu", *HOST)
    assert output.endswith("usage: rerun a b\nprepared 'cpu'\n")


def test_rerun_is_ctest_in_the_needed_steps_build(offline):
    tests = "project(p NONE)\nenable_testing()\nadd_test(good true)\nadd_test(bad false)\n"
    on_host(offline, CMAKE_STEP + '[steps.test]\nkind = "ctest"\nneeds = ["build"]', {"CMakeLists.txt": tests})
    assert "0 tests failed out of 1" in piped(offline, "rerun -R good\n", "shell", "test-cpu", *HOST)


def test_the_shell_opens_when_the_steps_set_up_fails(offline):
    on_host(offline, '[steps.test]\nkind = "pytest"\nprepare = "test -e fix; echo prepared"')
    assert "\nprepared\n" in piped(offline, "touch fix; rerun\n", "shell", "test-cpu", *HOST)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("shell ci-cpu", "ci-cpu is no step. Name one of: build, test"),
        ("shell buidl-cpu", "Did you mean 'build-cpu'?"),
        ("shell *-cpu", "is several sessions"),
        ("develop test-cpu", "test-cpu builds nothing"),
        ("develop build-cpu --runtime host", "develop needs a container"),
        ("compdb test-cpu", "test-cpu builds nothing"),
        ("devcontainer cuda", "unknown target 'cuda'"),
    ],
)
def test_a_wrong_request_is_refused_before_anything_runs(offline, arguments, message):
    offline.configure("[steps.build]\nrun = 'true'\n[steps.test]\nkind = 'pytest'")
    assert message in call(offline, *arguments.split(), expect=2)


@pytest.mark.slow
def test_a_test_steps_shell_has_the_wheel_gdb_and_the_network_on_request(project, tmp_path):
    files = {"lib/__init__.py": "", "test_a.py": "import lib\ndef test_it(): assert '/venv/' in lib.__file__\n"}
    project.configure(WHEEL_STEP + '[steps.test]\nkind = "pytest"\ninstall = ["build"]', files)
    image = project.run("test-cpu").step("test-cpu")["image"]
    with serving(tmp_path) as server:
        fetch = f"python -c 'import urllib.request as r; r.urlopen(\"{server.url}\")' 2>/dev/null; echo fetch $?\n"
        output = piped(project, f"rerun; gdb --version; {fetch}", "shell", "test-cpu")
        assert all(text in output for text in ("1 passed", "GNU gdb", "fetch 1"))
        assert "fetch 0" in piped(project, fetch, "shell", "test-cpu", "--network")
    assert "GNU gdb" in piped(project, "gdb --version\n", "run", "shell-cpu")
    again = project.run("test-cpu").step("test-cpu")
    assert (again["status"], again["image"]) == ("cached", image)


@pytest.mark.slow
def test_a_wheel_steps_shell_stops_before_the_build(project):
    commands = 'echo "before: $(ls $PIPELINE_OUT)."; rerun; ls $PIPELINE_OUT\n'
    output = piped(answer.configure(project, "setuptools"), commands, "shell", "build-cpu")
    assert "before: .\n" in output
    assert f"{os.uname().machine}.whl\n" in output
