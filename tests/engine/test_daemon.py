"""When the private engine counts as ended. A stand-in for dockerd ends slowly, so that each stage can be tested."""

import subprocess
import sys
from pathlib import Path

import pytest

from pipeline.runtimes.daemon import Daemon
from tests.support.projects import wait_for

STOPS_SLOWLY = """
def stop(*_):
    pid_file.unlink()
    time.sleep(0.5)
    os._exit(0)

signal.signal(signal.SIGTERM, stop)
pid_file.write_text(str(os.getpid()))
sys.stdin.read()
"""

LOSES_ITS_FIRST_THREAD = """
pid_file.write_text(str(os.getpid()))
threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0))).start()
ctypes.CDLL(None).pthread_exit(None)
"""


@pytest.fixture
def daemon(tmp_path, monkeypatch):
    monkeypatch.setattr(Daemon, "_run_folder", tmp_path)
    return Daemon(tmp_path)


def stand_in(daemon, script, name="dockerd"):
    """It lives until its input is closed."""
    start = "import ctypes, os, pathlib, signal, sys, threading, time\n"
    start += "pid_file = pathlib.Path(sys.argv[1])\npathlib.Path('/proc/self/comm').write_text(sys.argv[2])\n"
    return subprocess.Popen([sys.executable, "-c", start + script, daemon.folder / "pid", name], stdin=subprocess.PIPE)


def wait_for_first_thread(process):
    wait_for(lambda: "State:\tZ" in Path(f"/proc/{process.pid}/status").read_text())


def test_stop_waits_for_the_process_and_not_for_its_pid_file(daemon):
    with stand_in(daemon, STOPS_SLOWLY) as process:
        wait_for(daemon.pid, process)
        assert daemon.stop()
        assert process.poll() == 0


def test_an_engine_is_alive_until_its_last_thread_ends_and_a_zombie_is_not(daemon):
    with stand_in(daemon, LOSES_ITS_FIRST_THREAD) as process:
        wait_for_first_thread(process)
        assert daemon.pid() == process.pid
        process.stdin.close()
        wait_for(lambda: daemon.pid() is None)
        assert Path(f"/proc/{process.pid}").exists()


def test_another_program_without_a_command_line_is_left_alone(daemon):
    with stand_in(daemon, LOSES_ITS_FIRST_THREAD, name="other") as process:
        wait_for_first_thread(process)
        assert not daemon.stop()
    assert process.returncode == 0
