"""The native stack of a test that crashes, with real compilers and no engine."""

import json
import re
import subprocess

import pytest

from pipeline.runtimes.debian import ensure_installed
from tests.execution.conftest import Runs

KERNEL = """\
#include <cstdlib>
namespace ops {
__attribute__((noinline)) int load(int *from) { return *from; }
int deep(int n) { volatile char pad[999]; pad[0] = n; return deep(n + 1) + pad[0]; }
}
static void hidden() { abort(); }
extern "C" int kernel(int how) {
  if (how == 1) hidden();
  if (how == 2) return ops::deep(0);
  return ops::load(nullptr) + 1;
}
"""
MAIN = 'extern "C" int kernel(int);\nint main(int count, char **) { return count > 2 ? 0 : kernel(count - 1); }\n'
BUILD = "c++ -g -shared -fPIC kernel.cc -o kernel.so"


@pytest.fixture
def attempts(offline, monkeypatch):
    def run(settings, files):
        step = f'[steps.test]\nworkers = 1\nenv.PYTEST_DISABLE_PLUGIN_AUTOLOAD = "1"\n{settings}\n'
        offline.write({"pipeline.toml": step, "kernel.cc": KERNEL, "main.cc": MAIN, **files})
        suite = Runs(monkeypatch)(offline, "test-cpu")["test"].findings.tests
        return {test.id.rpartition("::")[2]: test.attempts[-1] for test in suite.tests}

    return run


def frames(stack):
    return re.findall(r"(?m)^ *#\d+ (.*) \(\S+\)$", stack)


def test_a_pytest_crash_has_both_stacks(attempts):
    tests = """
        import ctypes, os, signal
        def test_segfault(): ctypes.CDLL("./kernel.so").kernel(0)
        def test_overflow(): ctypes.CDLL("./kernel.so").kernel(2)
        def test_stripped(): ctypes.CDLL("./stripped.so").kernel(1)
        def test_only_a_child_crashed():
            os.waitpid(os.fork() or os.abort(), 0)
            os._exit(1)
        def test_signals_look_untouched(): assert signal.getsignal(signal.SIGABRT) == signal.SIG_DFL
    """
    found = attempts(f'kind = "pytest"\nprepare = "{BUILD}; strip kernel.so -o stripped.so"', {"test_a.py": tests})
    assert "SIGSEGV" in found["test_segfault"].message
    assert "in test_segfault" in found["test_segfault"].stack
    assert frames(found["test_segfault"].stack)[:2] == ["ops::load(int*) at kernel.cc:3", "kernel at kernel.cc:10"]
    assert re.search(r"ops::deep\(int\) at kernel.cc:4 .*\n.* the same frame \d{3} more", found["test_overflow"].stack)
    stripped = re.findall(r"#\d+ (.*) \(stripped.so", found["test_stripped"].stack)
    assert stripped == ["??", "kernel"]  # No symbol covers the static function, and its neighbour's must not stand in.
    assert "SIGABRT" in found["test_stripped"].message
    assert "Native stack" not in found["test_only_a_child_crashed"].stack
    assert found["test_signals_look_untouched"].outcome == "passed"


@pytest.mark.slow
def test_each_ctest_test_has_its_own_stack_and_gdb_agrees(attempts, offline):
    ensure_installed({"gdb": "gdb"})
    listing = "# Build directory: none\n" + "".join(
        f'add_test({name} "$ENV{{PIPELINE_SRC}}/{program}" {arguments})\n'
        for name, program, arguments in [("segv", "main", ""), ("abort", "main", "1"), ("asan", "asan", "1 2")]
    )
    listing += "set_tests_properties(asan PROPERTIES ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)\n"
    prepare = "c++ -g main.cc kernel.cc -o main; c++ -fsanitize=address main.cc kernel.cc -o asan"
    found = attempts(f'kind = "ctest"\nprepare = "{prepare}"', {"CTestTestfile.cmake": listing})
    assert (found["segv"].outcome, found["asan"].outcome) == ("crashed", "passed")
    assert "hidden at kernel.cc:6" in frames(found["abort"].stack)[3].replace("()", "")
    (program,) = offline.root.glob(".pipeline/work/cpu/test-*/root/src/main")
    printed = subprocess.run(["gdb", "-batch", "-ex", "run", "-ex", "bt", program], capture_output=True, text=True)
    places = re.findall(r"(?m)^#\d.* at (\S+)$", printed.stdout)
    assert len(places) == 3
    assert [frame.rpartition(" at ")[2] for frame in frames(found["segv"].stack)[:3]] == places


@pytest.mark.parametrize("switch", ["1", "0"])
def test_a_script_has_the_stack_of_its_program_unless_that_is_turned_off(attempts, switch):
    script = json.dumps("c++ -g main.cc kernel.cc -o main; ./main")
    found = attempts(f'kind = "scripts"\nenv.PIPELINE_NATIVE_STACKS = "{switch}"\nscripts.one.run = {script}', {})
    assert found["one"].outcome == "crashed"
    assert frames(found["one"].stack)[:1] == ["ops::load(int*) at kernel.cc:3"] * int(switch)


def test_a_program_that_restores_the_handler_still_dies_of_a_raised_signal(attempts):
    source = """
        #include <signal.h>
        void fill_the_stack() { volatile char used[1 << 15]; for (auto &each : used) each = 1; }
        int main() { signal(SIGFPE, signal(SIGFPE, SIG_IGN)); fill_the_stack(); raise(SIGFPE); }
    """
    found = attempts('kind = "scripts"\nscripts.one.run = "c++ raises.cc -o raises; ./raises"', {"raises.cc": source})
    assert found["one"].outcome == "crashed"
    assert "SIGFPE" in found["one"].message


RANKS = """
import os, subprocess, sys, time
def wait_in_fork(): time.sleep(600)
RANK = "import time\\ndef wait_in_rank(): print(flush=True); time.sleep(600)\\nwait_in_rank()"
subprocess.Popen([sys.executable, "-c", RANK], stdout=subprocess.PIPE).stdout.readline()
def test_hangs():
    subprocess.run("sleep 601 &", shell=True, start_new_session=True)
    os.waitpid(os.fork() or wait_in_fork(), 0)
def test_next(): pass
"""


@pytest.mark.slow
def test_a_pytest_test_that_hangs_has_the_stacks_of_its_children(attempts):
    found = attempts('kind = "pytest"\ntest-timeout = 2', {"test_a.py": RANKS})
    assert (found["test_hangs"].outcome, found["test_next"].outcome) == ("timeout", "passed")
    for said in ("in test_hangs", "in wait_in_fork", "in wait_in_rank", "still running: sleep 601"):
        assert said in found["test_hangs"].stack


@pytest.mark.parametrize("settings", ['kind = "ctest"', 'kind = "scripts"\nscripts.one.run = "./sleeps"'])
def test_a_program_that_hangs_has_them_too_and_does_not_pass_when_its_sleep_is_cut_short(attempts, settings):
    source = "#include <unistd.h>\nvoid rank() { sleep(600); }\nint main() { if (fork()) sleep(600); else rank(); }"
    files = {"sleeps.cc": source, "CTestTestfile.cmake": 'add_test(one "$ENV{PIPELINE_SRC}/sleeps")'}
    found = attempts(f'{settings}\ntest-timeout = 1\nprepare = "c++ -g sleeps.cc -o sleeps"', files)["one"]
    assert found.outcome == "timeout"
    assert "rank() at sleeps.cc:2" in frames(found.stack)
