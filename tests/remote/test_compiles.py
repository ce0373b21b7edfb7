"""The compiler cache through the remote, with the real ccache in containers that have no network."""

import signal
import subprocess

import pytest

from pipeline.storage.folders import fingerprint
from tests.support.projects import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("engine")]

CONFIG = """
[cache]
remote-images = "none"
[steps.build]
run = 'for f in *.c; do cc -c $f; done; cc *.o -o $PIPELINE_OUT/program; test ! -e broken'
"""
FILES = {
    "a.c": "int a = 1;",
    "b.c": "int b = 2;",
    "main.c": 'extern int a, b; int main(void) { __builtin_printf("%d", a + b); }',
}


def build(project, *flags):
    """ccache's hits and misses, and what the program prints."""
    step = project.run("build-cpu", *flags).step("build-cpu")
    return step["ccache"], subprocess.check_output(project.out("build") / "program", text=True)


def test_after_an_edit_another_machine_compiles_only_that_file(team):
    ci, laptop = team.start(CONFIG, FILES)
    assert build(ci, "--push-cache") == ([0, 3], "3")
    before = team.names()
    assert build(laptop.write({"a.c": "int a = 5;"})) == ([2, 1], "7")
    assert team.names() == before

    # A machine that took entries from the remote pushes a list that still names them.
    assert build(team.clone("ci-2").write({"b.c": "int b = 3;"}), "--push-cache") == ([2, 1], "4")
    edits = {"b.c": "int b = 3;", "README": ""}
    assert build(team.clone("laptop-2").write(edits)) == ([3, 0], "4")

    names = team.names("ccache")
    contents = [team.read(name) for name in names]
    for name, other in zip(names, contents[1:] + contents[:1], strict=True):
        team.objects.put(name, other)
    assert build(team.clone("ci-3").write(edits), "--push-cache") == ([0, 3], "4")
    assert build(team.clone("laptop-3").write(edits | {"README": "new"})) == ([3, 0], "4")


@pytest.mark.parametrize("stop", ["timeout", signal.SIGINT, signal.SIGKILL])
def test_a_build_that_is_stopped_gets_further_on_another_machine(team, stop):
    slow = "for f in *.c; do cc -c $f; test ! -e stop-after-$f || { touch $PIPELINE_OUT/reached; sleep 600; }; done"
    config = CONFIG.replace("for f in *.c; do cc -c $f; done", slow)
    ci, _ = team.start(config, FILES)
    if stop == "timeout":
        ci.configure(f"{config}timeout = 20\n", {"stop-after-b.c": ""}).run("build-cpu", "--push-cache", expect=1)
    else:
        with ci.write({"stop-after-b.c": ""}).start("run", "build-cpu", "--push-cache") as running:
            wait_for(lambda: any(ci.root.glob(".pipeline/work/cpu/build-*/root/out/reached")), running)
            wait_for(
                lambda: stop == signal.SIGINT or (len(team.names("ccache")) == 2 and team.names("compiled")), running
            )
            running.send_signal(stop)
            running.communicate()
    # A try that gets less far does not shorten the list.
    early = config.replace("sleep 600", "exit 1")
    team.clone("ci-2").configure(early, {"stop-after-a.c": ""}).run("build-cpu", "--push-cache", expect=1)
    assert build(team.clone("ci-3")) == ([2, 1], "3")


def test_a_replay_reads_both_compiler_caches_and_writes_to_neither(team):
    ci, laptop = team.start(CONFIG, FILES)
    build(ci, "--push-cache")
    bundle = ci.write({"a.c": "int a = 5;", "c.c": "int c;", "broken": ""}).run("build-cpu", expect=1).folder
    laptop.write({"b.c": None, "main.c": "int main(void) {}", "a.c": "int a = 5;"})
    laptop.run("build-cpu", env={"PIPELINE_REMOTE_CACHE": "off"})
    before = fingerprint(laptop.cache), team.names()
    # a.c is in its own cache, b.c and main.c are in the remote, and c.c is in neither.
    assert "ccache 3/4 hits" in laptop.pipeline("repro", bundle, expect=1).output
    assert (fingerprint(laptop.cache), team.names()) == before
