import json
import os
import random
import signal
import subprocess
import sys
import time

import pytest

from tests.support.diffs import diff
from tests.support.projects import IMAGE, Project, commit, wait_for
from tests.support.servers import serving

CONFIG = """
[sources.up]
url = "{url}/up.git"
patches = "patches"
[steps.build]
inputs = []
run = '''
echo began; sleep 0.3; cp "$PIPELINE_SOURCE_UP/u" "$PIPELINE_OUT"
head -c 40000000 /dev/zero > "$PIPELINE_OUT/big"; echo built
'''
[steps.test]
kind = "pytest"
needs = ["build"]
sources = []
mounts.gate = "../gate"
"""
TEST = """
import os, pathlib, time
def test_it():
    while os.listdir(os.environ["PIPELINE_MOUNT_GATE"]):
        time.sleep(0.05)
    result = pathlib.Path(os.environ["PIPELINE_STEP_BUILD"])
    assert ((result / "u").read_text(), (result / "big").stat().st_size) == ("2\\n", 40000000)
"""
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
# Each phase, and the seconds after its first sign over which the moment is drawn.
PHASES = {"image": 1.0, "fetch": 0.3, "patch": 0.3, "build": 0.4, "cache": 0.05, "test": 1.0}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_a_signal_at_any_moment(project, tmp_path, api, nothing_is_left, seed):
    phase, number = list(PHASES)[seed // 5], SIGNALS[seed % 3]
    commit(tmp_path / "up.git", {"u": "1\n"})
    (tmp_path / "gate").mkdir()
    (tmp_path / "gate/closed").touch()  # The run cannot end before its signal comes.
    slow_image = (
        f"{{% extends device_template %}}{{% block extra %}}\nRUN sleep 1 # {os.urandom(4).hex()}\n{{% endblock %}}"
    )

    def logged(task, text):
        return any(text in log.read_text() for log in project.root.glob(f".pipeline/runs/latest/logs/{task}-cpu.log"))

    with serving(tmp_path) as server:
        server.faults = [0.1] * 3
        config = CONFIG.format(url=server.url) + IMAGE + 'template = "t.j2"' * (phase == "image")
        files = {
            "pipeline.toml": config,
            "t.j2": slow_image,
            "test_it.py": TEST,
            "patches/1.patch": diff("u", "1\n", "2\n"),
        }
        commit(project.root, files)
        signs = {
            "image": lambda: logged("image", "RUN sleep"),
            "fetch": lambda: server.requests,
            "patch": lambda: (project.root / ".pipeline/work/cpu/.patching").exists() or logged("build", "began"),
            "build": lambda: logged("build", "began"),
            "cache": lambda: (
                logged("build", "built") and (any(project.cache.glob("tmp/*")) or any(project.out("build").iterdir()))
            ),
            "test": lambda: any(project.root.glob(".pipeline/work/cpu/test-*")),
        }
        process = project.start("run", "ci-cpu")
        wait_for(signs[phase], process)
        time.sleep(random.Random(seed).uniform(0, PHASES[phase]))
        process.send_signal(number)
        output = process.communicate()[0]
        record = json.loads((project.root / ".pipeline/runs/latest/run.json").read_text())
        if number == signal.SIGKILL:
            assert (record["status"], record["reason"]) == ("error", "it did not end")
        else:
            assert (process.returncode, record["status"]) == (128 + number, "cancelled"), output
            assert "ci-cpu: cancelled" in output
            nothing_is_left(project)
        (tmp_path / "gate/closed").unlink()
        again = project.run("ci-cpu")
    assert again.statuses["test-cpu"] == "passed"
    nothing_is_left(project)
    if phase == "image":
        assert not [each for each in api.containers(all=True) if slow_image.split("RUN ")[1][:18] in each["Command"]]
        api.remove_image(again.step("image-cpu")["image"])


WAITING = '[steps.wait]\nrun = "echo began; sleep 600"\n[steps.quick]\nrun = "true"'


def hang_up(handler):
    return lambda: signal.signal(signal.SIGHUP, handler)


def test_a_hang_up_is_ignored_under_nohup(project):
    process = project.configure(WAITING).start("run", "wait-cpu", preexec_fn=hang_up(signal.SIG_IGN))
    assert any("began" in line for line in process.stdout)
    process.send_signal(signal.SIGHUP)
    process.terminate()
    process.communicate()
    assert process.returncode == 128 + signal.SIGTERM


def test_a_run_that_cannot_clean_up_exits_all_the_same():
    script = """
import os, signal, threading
from pipeline.common import interrupts
interrupts.GRACE_SECONDS = 1
with interrupts.interruptible():
    os.kill(os.getpid(), signal.SIGTERM)
    threading.Event().wait()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert done.returncode == 128 + signal.SIGTERM
    assert "did not stop in time" in done.stderr


@pytest.mark.parametrize("number", [*SIGNALS[:2], signal.SIGHUP], ids=lambda number: number.name)
def test_a_signal_to_nox_leaves_no_container(project, nothing_is_left, number):
    commit(
        project.configure(
            WAITING, {"noxfile.py": "import pipeline\npipeline.register()", ".gitignore": "__pycache__"}
        ).root
    )
    process = project.start("-s", "wait-cpu", "quick-cpu", module="nox", preexec_fn=hang_up(signal.SIG_DFL))
    assert any("began" in line for line in process.stdout)
    process.send_signal(number)
    assert "quick-cpu" not in process.communicate()[0]
    assert process.returncode == 128 + number
    nothing_is_left(project)


def test_a_sweep_takes_only_what_a_dead_run_left(project, tmp_path, api):
    neighbour = Project(tmp_path / "neighbour", project.cache)
    processes = [each.configure(WAITING).start("run", "wait-cpu") for each in (project, neighbour)]
    try:
        assert all(any("began" in line for line in process.stdout) for process in processes)
        processes[0].kill()
        processes[0].wait()
        project.run("quick-cpu")
        assert not project.containers(api)
        assert [container["State"] for container in neighbour.containers(api)] == ["running"]
    finally:
        for process in processes:
            process.terminate()
            process.wait()
