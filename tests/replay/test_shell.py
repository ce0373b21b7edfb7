"""Shells, through a pseudo-terminal."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios
import time
from contextlib import contextmanager, suppress

import pytest

from tests.replay.recorded import clone_of
from tests.support.projects import commit


class Terminal:
    def __init__(self, master):
        self.master, self.unread = master, ""

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def expect(self, text):
        deadline = time.monotonic() + 600
        while text not in self.unread:
            assert time.monotonic() < deadline, self.unread
            if select.select([self.master], [], [], 1)[0]:
                self.unread += os.read(self.master, 1 << 16).decode(errors="replace")
        before, _, self.unread = self.unread.partition(text)
        return before

    def type(self, keys, then):
        os.write(self.master, keys.encode())
        return self.expect(then)


@contextmanager
def terminal(project, *arguments, code):
    master, slave = pty.openpty()
    (screen := Terminal(master)).resize(30, 100)
    settings = termios.tcgetattr(master)
    process = project.start(*arguments, stdin=slave, stdout=slave, stderr=slave, env={"TERM": "xterm"})
    os.close(slave)  # So that reading fails, and does not wait, if the command ends early.
    try:
        yield screen
        with suppress(OSError):
            while os.read(master, 1 << 16):
                pass
        assert process.wait() == code
        assert termios.tcgetattr(master) == settings
    finally:
        process.terminate()
        process.wait()
        os.close(master)


@pytest.mark.slow
def test_a_targets_shell_is_a_real_terminal(project, api):
    project.configure("[options]\nlevel = 7", {"note.txt": "from the project\n"})
    with terminal(project, "run", "shell-cpu", code=5) as screen:
        screen.expect("(shell-cpu) /pipeline/src")
        screen.type("test -t 0 && echo $(cat note.txt) $PIPELINE_OPTION_LEVEL; rm note.txt\n", "from the project 7")
        screen.resize(41, 123)
        screen.type("until [ \"$(stty size)\" = '41 123' ]; do sleep .05; done; echo re''sized\n", "resized")
        screen.type("bash -c 'echo wait\"\"ing; exec sleep 1000'\n", "waiting")
        screen.type("\x03", "(shell-cpu)")
        screen.type("exit 5\n", "exit")
    assert (project.root / "note.txt").exists()
    assert project.containers(api) == []


def test_a_failed_step_leaves_its_files_and_its_command_at_hand(project):
    project.configure("""
        [steps.build]
        env = { WORD = "it's set" }
        run = 'echo half >made; test -e fix; echo "$WORD and fixed"'
    """)
    with terminal(project, "run", "build-cpu", "--shell-on-failure", code=1) as screen:
        screen.expect("(build-cpu) /pipeline/src")
        screen.type("cat made; rerun; echo code $?\n", "half\r\ncode 1")
        screen.type("touch fix; cd /; rerun\n", "it's set and fixed")
        screen.type("exit\n", "exit")


@pytest.mark.slow
def test_a_replays_shell_reruns_the_tests_that_failed(project):
    tests = {"tests/test_a.py": "def test_good(): pass\ndef test_bad(): assert 1 == 2\n"}
    commit(project.configure('[steps.test]\nkind = "pytest"\nargs = ["tests", "-ra"]', tests).root)
    bundle = project.run("test-cpu", expect=1).folder
    clone = clone_of(project)
    with terminal(clone, "repro", bundle, "--shell", code=1) as screen:
        screen.expect("(test-cpu) /pipeline/src")
        assert "collected 1 item" in screen.type("rerun --color=no\n", "1 failed in")
        screen.type("exit\n", "The same failure happened: test-cpu.")
    clone.write({"tests/test_a.py": "def test_good(): pass\ndef test_bad(): pass\n"})
    with terminal(clone, "repro", bundle, "--shell", "--edits", code=0) as screen:
        screen.expect("(test-cpu) /pipeline/src")
        screen.type("rerun --color=no\n", "2 passed in")
        screen.type("exit\n", "The failure did not happen")


def test_commands_can_come_through_a_pipe(project):
    project.configure("")
    process = project.start("run", "shell-cpu", stdin=subprocess.PIPE)
    assert process.communicate("echo $PIPELINE_TARGET\n(exit 4)\n")[0].endswith("\ncpu\n")
    assert process.returncode == 4


@pytest.mark.slow
def test_rerun_takes_only_the_failed_test_also_below_pytests_rootdir(project):
    files = {"pytest.ini": "", "python/test_a.py": "def test_good(): pass\ndef test_bad(): assert 0\n"}
    project.configure('[steps.test]\nkind = "pytest"\nworkdir = "python"\nworkers = 1', files).run("test-cpu", expect=1)
    process = project.start("repro", "--shell", stdin=subprocess.PIPE)
    in_the_shell = process.communicate("echo opened; rerun\n")[0].partition("opened\n")[2]
    assert "= 1 failed in " in in_the_shell
