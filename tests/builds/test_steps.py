import json
import os
import pty

import pytest

from pipeline.common import machine
from pipeline.runtimes.docker.engine import Engine
from tests.support.projects import commit, git
from tests.support.servers import serving


def test_what_a_step_sees(project, engine, tmp_path):
    (tmp_path / "data").mkdir()
    text = "$(touch x) `y` 'z' \\ é\nline"
    project.configure("""
[options]
text = ""
[steps.look]
pass-env = ["PASSED"]
mounts = { data-set = "../data" }
run = '''
python - <<'PYTHON' > "$PIPELINE_OUT/seen"
import json, os, shutil, socket
print(json.dumps(dict(
    os.environ, uid=os.getuid(), cwd=os.getcwd(), first=open("/proc/1/comm").read(), files=os.listdir(),
    shm=shutil.disk_usage("/dev/shm").total, links=[name for _, name in socket.if_nameindex()],
    localhost=socket.gethostbyname("localhost"), writable=[os.access(path, os.W_OK) for path in
    (os.environ["HOME"], os.environ["PIPELINE_MOUNT_DATA_SET"])])))
PYTHON
rm pipeline.toml
'''
""")
    commit(project.root)
    project.run("image-cpu")  # Not through the proxy below, which leads nowhere.
    ran = project.run("look-cpu", "--set", f"text={text}", env={"PASSED": "on", "OTHER": "off", "https_proxy": "x"})
    seen = json.loads((project.out("look") / "seen").read_text())
    uid = 0 if Engine(engine).is_rootless else os.getuid()  # Such an engine's root is the user.
    assert (seen["uid"], seen["cwd"], seen["files"]) == (uid, "/pipeline/src", ["pipeline.toml"])
    assert "init" in seen["first"]
    assert seen["shm"] > 256 << 20
    assert (seen["links"], seen["localhost"], seen["writable"]) == (["lo"], "127.0.0.1", [True, False])
    assert (seen["PIPELINE_OPTION_TEXT"], seen["PASSED"], seen["PIPELINE_TARGET"]) == (text, "on", "cpu")
    assert not {"OTHER", "https_proxy"} & seen.keys()
    assert 1 <= int(seen["MAX_JOBS"]) <= machine.usable_cpus()
    assert git(project.root, "status", "--porcelain") == ""
    assert (ran.record["version"], ran.record["status"]) == (1, "passed")
    assert ran.step("look-cpu")["image"].startswith("nox-pipeline/cpu:")


FAILURES = {
    "pipe": ('run = "false | true; echo unreached"', "exited with code 1"),
    "binary": ("run = 'echo last words; head -c 9 /dev/zero; false'", "code 1: last words"),
    "unset": ('run = "echo $NOT_SET"', "NOT_SET: unbound variable"),
    "compile": (
        "run = \"echo 'int x = ;' > a.c; cc -c a.c || { echo make failed; exit 2; }\"",
        "a.c:1:9: error: expected",
    ),
    "crash": ("run = \"python -c 'import os; os.abort()'\"", "SIGABRT"),
    "slow": ('run = "sleep 60"\ntimeout = 0.5', "timed out after 0.5 s"),
    "greedy": ('run = "python -c \'b\\"x\\" * 10**9\'"\nmemory = "64m"', "too much memory: its limit is 64 MiB"),
    "offline": ('run = "git ls-remote http://127.0.0.1:9/x"', "set `network = true`"),
    "outputs": ('run = "true"\noutputs = ["dist/*.whl"]', "'dist/*.whl' matches no file"),
    "dirty": (
        'run = "echo >> pipeline.toml; touch new a.o"\nfail-if-dirty = true',
        "dirty: new (added), pipeline.toml (changed)",
    ),
}


def test_each_failure_is_reported_as_what_it_is(project, api):
    project.configure("".join(f"[steps.{name}]\n{keys}\n" for name, (keys, _) in FAILURES.items()))
    commit(project.root, {".gitignore": "*.o\n"})
    ran = project.run("ci-cpu", "--keep-going", expect=1)
    for name, (_, reason) in FAILURES.items():
        assert ran.statuses[f"{name}-cpu"] == "failed"
        assert reason in ran.step(f"{name}-cpu")["reason"]
        assert reason in ran.output
    assert "a.c:1:9" in (ran.folder / ran.step("compile-cpu")["log"]).read_text()
    assert "\x1b" not in ran.output
    assert not project.containers(api)


def test_a_failure_stops_the_run_and_takes_the_old_result_away(project):
    project.configure(
        """
        [steps.first]
        run = "bash build.sh"
        cpus = 999
        [steps.second]
        run = "true"
        needs = ["first"]
        [steps.apart]
        run = "true"
        """,
        {"build.sh": "touch $PIPELINE_OUT/old.whl"},
    )
    project.run("first-cpu")
    ran = project.write({"build.sh": "touch $PIPELINE_OUT/core; exit 3"}).run("ci-cpu", expect=1)
    assert [ran.statuses[f"{name}-cpu"] for name in ("first", "second", "apart")] == ["failed", "skipped", "cancelled"]
    assert all(step["reason"] for step in ran.record["steps"] if step["status"] != "passed")
    assert os.listdir(project.out("first")) == ["core"]
    assert project.run("first-cpu", expect=1).statuses["first-cpu"] == "failed"


def test_results_outputs_and_their_readers(project):
    project.configure("""
        [steps.make-it]
        run = 'mkdir dist; touch dist/{a.txt,b.o}; cd $PIPELINE_OUT; echo "echo hi" > x; chmod +x x; ln -s x y'
        outputs = ["dist/*.txt"]
        [steps.use]
        needs = ["make-it"]
        run = 'cd $PIPELINE_STEP_MAKE_IT; ./y; test "$(ls dist)" = a.txt; if touch z; then exit 1; fi'
    """)
    assert "[use-cpu] hi\n" in project.run("use-cpu").output
    assert os.readlink(project.out("make-it") / "y") == "x"


def test_the_network_and_proxies_are_there_only_when_asked_for(project, tmp_path):
    fetch = "import os, urllib.request as r; print(os.getenv('https_proxy'), r.urlopen(os.environ['URL']).status)"
    steps = {"with": "", "without": "proxy = false"}
    step = 'run = "python fetch.py"\nnetwork = true\npass-env = ["URL"]'
    project.configure("".join(f"[steps.{name}]\n{step}\n{more}\n" for name, more in steps.items()), {"fetch.py": fetch})
    project.run("image-cpu")
    with serving(tmp_path) as server:
        output = project.run("ci-cpu", env={"URL": server.url, "https_proxy": "http://me:hunter22@127.0.0.1:9"}).output
    assert "[with-cpu] http://***@127.0.0.1:9 200" in output
    assert "[without-cpu] None 200" in output


@pytest.mark.slow
@pytest.mark.each_engine
def test_independent_steps_run_together_within_the_memory(project):
    step = 'run = "sleep 1"\ncache = false\n'
    big = f"memory = {machine.usable_memory_bytes() * 2 // 3}\n"
    project.configure(f"[steps.a]\n{step}[steps.b]\n{step}[steps.c]\n{step}{big}[steps.d]\n{step}{big}")

    def overlap(*names):
        first, second = sorted(map(project.run(*names).step, names), key=lambda step: step["started"])
        return second["started"] < first["started"] + first["seconds"]

    assert overlap("a-cpu", "b-cpu") == (machine.usable_cpus() > 1)
    assert not overlap("c-cpu", "d-cpu")


def test_a_terminal_gets_progress_and_a_table(project):
    ours, theirs = pty.openpty()
    project.configure('[steps.talk]\nrun = "echo [bold]hello; sleep 0.5"')
    process = project.start("run", "talk-cpu", stdout=theirs, env={"TERM": "xterm", "COLUMNS": "100"})
    os.close(theirs)
    screen = b""
    with pytest.raises(OSError, match="Input/output"):  # noqa: PT012
        while True:
            screen += os.read(ours, 4096)
    assert process.wait() == 0
    for part in ("[bold]hello", "talk-cpu \x1b[33m0:00:00", "status", "\x1b[32mpassed"):
        assert part in screen.decode()


def test_the_host_runtime_runs_the_same_plan_with_no_engine(offline, tmp_path):
    commit(tmp_path / "up.git", {"a.txt": "1\n"})
    patch = "--- a/a.txt\n+++ b/a.txt\n@@ -1 +1 @@\n-1\n+2\n"
    offline.configure(
        """
        [image]
        [sources.up]
        url = "../up.git"
        patches = "."
        [steps.build]
        env.FILE = "{{ sources.up }}/a.txt"
        run = 'cp "$FILE" "$PIPELINE_OUT"; test -z "${OTHER:-}"; sleep 600 & echo $! > "$PIPELINE_OUT/pid"'
        [steps.slow]
        needs = ["build"]
        timeout = 0.3
        run = 'cat "$PIPELINE_STEP_BUILD/a.txt"; sleep 600'
        """,
        {"1.patch": patch},
    )
    commit(offline.root)
    ran = offline.run("ci-cpu", "--runtime", "host", env={"OTHER": "1"}, expect=1)
    assert "[slow-cpu] 2\n" in ran.output
    assert (ran.record["runtime"], ran.step("slow-cpu")["reason"]) == ("host", "timed out after 0.3 s")
    with pytest.raises((FileNotFoundError, AssertionError)):  # Gone, or dead and not yet reaped.
        assert "sleeping" in open(f"/proc/{int((offline.out('build') / 'pid').read_text())}/status").read()  # noqa: SIM115
    assert "does not answer" in offline.run("build-cpu", expect=3).output
