"""Compiles are admitted by cores and memory, and run again if memory runs out."""

import os
import random
import re
import subprocess
import sys
import time
from functools import partial

import pytest

from pipeline.agent.admission import name_of
from pipeline.agent.compile_pool import Pool, may_start
from pipeline.common import machine
from tests.support.projects import Project, wait_for, write

# gcc runs its compiler proper through this. The source's name says how many mebibytes that takes.
WRAPPER = """
    import os, re, sys, time

    def note(event):
        with open(os.environ["PIPELINE_OUT"] + "/events", "a") as file:
            file.write(f"{time.monotonic()} {event} {name}\\n")

    name = next(word for word in sys.argv if word.endswith(".c"))
    note("start")
    held = b"x" * (int(re.search(r"\\d+", name)[0]) << 20)
    until = time.monotonic() + 60
    while "PAIRS" in os.environ and open(os.environ["PIPELINE_OUT"] + "/events").read().count("start") < 2:
        assert time.monotonic() < until
        time.sleep(0.01)
    for _ in range(int(100 * float(os.environ.get("PAUSE", "0.4")))):
        time.sleep(0.01)
    note("end")
    del held
    os.execv(sys.argv[1], sys.argv[1:])
"""


def configure(project, sources, *settings, then=""):
    """A step for each of the settings, which starts all compiles at once."""
    compile_all = f"printf '%s\\n' {' '.join(sources)} | xargs -P0 -I@ gcc -wrapper python,-IS,wrapper.py -S @ -o @.out"
    steps = [
        f"[steps.s{number}]\ncache = false\nenv.CCACHE_DISABLE = '1'\n{keys}\nrun = '''{compile_all}\n{then}'''\n"
        for number, keys in enumerate(settings)
    ]
    return project.configure("".join(steps), {"wrapper.py": WRAPPER, **dict.fromkeys(sources, "int one;\n")})


def events(*folders):
    lines = [line.split() for folder in folders for line in (folder / "events").read_text().splitlines()]
    return [event for _, event, _ in sorted(lines, key=lambda line: float(line[0]))]


def most_at_once(*folders):
    seen = events(*folders)
    return max(seen[:end].count("start") - seen[:end].count("end") for end in range(len(seen)))


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(machine, "usable_cpus", lambda: 2)


@pytest.fixture
def on_host(run):
    """Runs steps that must pass, and gives their logs."""

    def logs(project, *sessions):
        run(project, *sessions)
        assert run.record.status == "passed", [step.reason for step in run.record.steps]
        return "".join(log.read_text() for log in (project.root / ".pipeline/runs/latest/logs").glob("*"))

    return logs


@pytest.mark.parametrize("seed", range(30))
def test_the_limits_hold_and_small_compiles_never_starve_a_large_one(seed):
    chance, waiting, running, arrived = random.Random(seed), {}, {}, {}
    cores = chance.randint(1, 6)
    for now in range(1, 300):
        while len(waiting) < 8:
            ticket = len(arrived) + 1
            waiting[ticket], arrived[ticket] = chance.choice([5, 5, 5, 20, 60, 150]), now
        for ticket in chance.sample(sorted(waiting), len(waiting)):
            if may_start(ticket, waiting, running, cores, 100):
                running[ticket] = waiting.pop(ticket)
        assert 1 <= len(running) <= cores
        assert len(running) == 1 or sum(running.values()) <= 100
        assert now - arrived[min(waiting)] < 30
        del running[min(running)]


def test_a_small_compile_passes_a_large_one_that_it_does_not_delay():
    assert may_start(3, {2: 60, 3: 30}, {1: 60}, 2, 100)
    assert not may_start(3, {2: 80, 3: 30}, {1: 60}, 2, 100)


def test_a_killed_process_leaves_nothing_reserved(tmp_path):
    (file := tmp_path / "pool").touch()
    holding = f"(p := Pool({str(file)!r}, 3, 1, 100, lambda: 100)).enter(90); p.report(90, is_stalled=False)"
    script = f"from pipeline.agent.compile_pool import Pool; {holding}; print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        pool = Pool(str(file), 3, 2, 100, lambda: 100)
        pool.enter(1)
        assert pool.must_give_way(50)
        holder.kill()
    assert not pool.must_give_way(50)
    pool.close()
    (pool := Pool(str(file), 3, 1, 100, lambda: 100)).enter(90)
    pool.close()


@pytest.mark.parametrize(("estimate", "growth", "gives_way"), [(1, 0, False), (1, 20, True), (40, 20, False)])
def test_only_a_compile_that_grows_far_past_its_estimate_gives_way_early(tmp_path, estimate, growth, gives_way):
    (file := tmp_path / "pool").touch()
    first, second = (Pool(str(file), 0, 2, 100, lambda: 100) for _ in range(2))
    first.enter(45)
    first.report(45, is_stalled=False)
    second.enter(estimate)
    assert second.must_give_way(45, growth) == gives_way
    first.close(), second.close()


def test_a_stalled_compile_lets_the_next_one_start_and_other_programs_memory_counts(tmp_path):
    (file := tmp_path / "pool").touch()
    first, second = (Pool(str(file), 0, 1, 1000, lambda: 0) for _ in range(2))
    first.enter(10)
    first.report(10, is_stalled=True)
    second.enter(10)
    second.report(10, is_stalled=False)
    assert (first.must_give_way(10), second.must_give_way(10)) == (False, True)
    first.close(), second.close()


@pytest.mark.slow
@pytest.mark.parametrize(("keys", "most"), [("cpus = 1", 1), ("env.MAX_JOBS = '1'", 1), ("env.PAIRS = '1'", 2)])
def test_a_steps_cores_hold_for_any_build_tool(on_host, offline, two_cores, keys, most):
    on_host(configure(offline, ["a1.c", "b1.c", "c1.c"], keys), "s0-cpu")
    assert most_at_once(offline.out("s0")) == most


@pytest.mark.slow
def test_steps_share_the_machines_cores_and_none_is_bound_to_its_half(on_host, offline, two_cores):
    on_host(configure(offline, ["a1.c", "b1.c", "c1.c"], "env.PAIRS = '1'", ""), "s0-cpu", "s1-cpu")
    assert most_at_once(offline.out("s0")) == most_at_once(offline.out("s0"), offline.out("s1")) == 2


@pytest.mark.slow
def test_compiles_that_do_not_fit_together_give_way_at_first_and_wait_the_next_time(on_host, offline, two_cores):
    configure(offline, ["a100.c", "b100.c"], "memory = '160m'\nenv.PAUSE = '1.5'")
    assert "100.c: was short of memory, and ran again" in on_host(offline, "s0-cpu")
    assert events(offline.out("s0")).count("end") == 2
    assert "short of memory" not in on_host(offline, "s0-cpu")
    assert events(offline.out("s0")) == ["start", "end", "start", "end"]
    page = (offline.root / ".pipeline/runs/latest/report.html").read_text()
    assert len(re.findall(r"<code>src/[ab]100.c</code>.*\n.*>1\d\d MiB<", page)) == 4  # Slowest, and largest.


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ("-c a.c -o a.o", "a.c"),
        ("-shared a.o -o lib.so", "lib.so"),
        ("@flags", "a.c"),
        *((words, None) for words in ("--version", "-E a.c", "-xc -c - -o a.o", "-S a.c -o -", "-S a.c -o/dev/stdout")),
        *(
            (words, None)
            for words in ("-c a.c @/dev/fd/63", "-c pipe.c -o a.o", "-S a.c -o pipe.c", "-c a.c -MD -MF -")
        ),
    ],
)
def test_a_command_that_uses_a_stream_is_neither_held_up_nor_repeated(tmp_path, monkeypatch, arguments, name):
    write(tmp_path, {"a.c": "", "a.o": "", "flags": "-c a.c"})
    os.mkfifo(tmp_path / "pipe.c")
    monkeypatch.chdir(tmp_path)
    assert name_of(["cc", *arguments.split()], str(tmp_path)) == name


@pytest.mark.parametrize(
    ("keys", "jobs"), [("", "2 2"), ("cpus = 1", "1 1"), ("memory = '1g'", "2 4"), ("env.MAX_JOBS = '7'", "2 7")]
)
def test_build_tools_get_spare_jobs_only_where_compiles_may_wait_for_memory(
    on_host, offline, two_cores, monkeypatch, keys, jobs
):
    monkeypatch.setattr(machine, "usable_memory_bytes", lambda: 1 << 30)
    offline.configure(f"[steps.s]\n{keys}\nrun = 'echo jobs $PIPELINE_JOBS $MAX_JOBS'")
    assert f"jobs {jobs}\n" in on_host(offline, "s-cpu")


@pytest.mark.slow
def test_a_compile_that_the_kernel_kills_runs_again_and_hides_no_later_failure(project):
    greedy_once = 'test -e tried || { touch tried; python -c \'b"x" * 10**9\'; exit 1; }; exec "$@"'
    step = "memory = '128m'\nrun = 'gcc -wrapper sh,once.sh -c one.c; test -s one.o; exit {}'\n"
    config = f"[steps.good]\n{step.format(0)}[steps.bad]\n{step.format(7)}"
    config += "[steps.large]\nmemory = '128m'\nrun = 'gcc -wrapper sh,always.sh -c one.c'"
    files = {"once.sh": greedy_once, "always.sh": "python -c 'b\"x\" * 10**9'", "one.c": "int one;\n"}
    ran = project.configure(config, files).run("ci-cpu", "--keep-going", expect=1)
    assert ran.statuses["good-cpu"] == "passed"
    assert "[good-cpu] src/one.c: was short of memory" in ran.output
    assert "[good-cpu] Killed" not in ran.output
    assert ran.step("bad-cpu")["reason"].startswith("exited with code 7")
    assert "limit is 128 MiB. src/one.c: was killed for memory, even" in ran.step("large-cpu")["reason"]


@pytest.mark.slow
def test_runs_with_different_caches_share_the_cores_and_a_cancelled_one_frees_them(project, tmp_path):
    sources = [f"s1_{number}.c" for number in range(machine.usable_cpus())]
    first = configure(project, sources, "env.PAUSE = '600'").start("run", "s0-cpu")
    files = partial(project.root.glob, ".pipeline/work/*/*/root/out/events")
    wait_for(lambda: any(len(events(file.parent)) == len(sources) for file in files()), first)
    other = configure(Project(tmp_path / "other", tmp_path / "other-cache"), sources, "")
    second = other.start("run", "s0-cpu")
    wait_for(lambda: any(other.root.glob(".pipeline/work/*/*/root/watcher/*/look_up")), second)
    time.sleep(3)
    assert not any(other.root.glob(".pipeline/work/*/*/root/out/events"))
    first.terminate()
    first.communicate()
    assert "s0-cpu: passed" in second.communicate(timeout=200)[0]
