"""A device that only pipeline.toml describes, and whose units go bad."""

import os
import stat

import pytest

from pipeline import devices
from pipeline.common.errors import ConfigError, MachineError
from pipeline.planning.loading import load
from tests.support.inprocess import call
from tests.testing.suites import Sample

DEVICE = """
[targets.npu]
device = "npu"
[devices.npu]
list = "printf '%s\\\\n' a b c"
visible = "NPU_VISIBLE_DEVICES"
"""

# A unit is bad while the file with its name is in $FAULTS.
TESTS = """
import os, pathlib, pytest
unit, faults = os.environ["NPU_VISIBLE_DEVICES"], pathlib.Path(os.environ["FAULTS"])

@pytest.mark.parametrize("n", range(9))
def test_it(n):
    if n == 4 and not (faults / "once").exists():
        (faults / "once").write_text(unit)
        (faults / unit).touch()
    if (faults / unit).exists():
        SYMPTOM
"""


@pytest.fixture
def faults(tmp_path, monkeypatch):
    monkeypatch.setenv("PIPELINE_GPU_LOCKS", str(tmp_path / "locks"))
    (folder := tmp_path / "faults").mkdir()
    return folder


@pytest.fixture
def step(offline, run, faults):
    def start(settings, files=None):
        probe = f'probe = "test ! -e {faults}/$NPU_VISIBLE_DEVICES || {{ echo ECC error; false; }}"'
        config = f'[image]\n[steps.test]\ngpus = 1\nenv.FAULTS = "{faults}"\n{settings}\n{DEVICE}{probe}'
        return run(offline.configure(config, files), "test-npu")["test"]

    return start


def units_used(record):
    suite = record.findings.tests
    return {gpu for test in suite.tests for attempt in test.attempts for gpu in suite.processes[attempt.process].gpus}


@pytest.mark.slow
@pytest.mark.parametrize("symptom", ["os.abort()", "pytest.skip('no device')", "pytest.exit('lost')"])
def test_the_tests_of_a_unit_that_goes_bad_run_on_the_others(step, faults, symptom):
    record = step('kind = "pytest"\nworkers = 2', {"test_a.py": TESTS.replace("SYMPTOM", symptom)})
    bad = (faults / "once").read_text()
    assert (record.status, record.findings.summary) == ("passed", f"9 passed (bad GPUs set aside: {bad})")
    assert bad not in units_used(record)
    assert [len(test.attempts) for test in record.findings.tests.tests] == [1] * 9


def test_a_failure_on_a_good_unit_stands(step, faults):
    (faults / "a").touch()
    record = step('kind = "scripts"\nscripts.one.run = "kill -SEGV $$"\nscripts.two.run = "true"')
    assert (record.exit_code, record.findings.summary) == (1, "1 passed, 1 crashed (bad GPUs set aside: a)")
    assert "a" not in units_used(record)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ("""kind = "scripts"\nscripts.kills.run = 'touch "$FAULTS/$NPU_VISIBLE_DEVICES"; false'""", "only 0 passed"),
        ("""kind = "scripts"\nscripts.all = { gpus = "all", run = 'touch "$FAULTS/b"; false' }""", "only 2 passed"),
        ("""run = 'touch "$FAULTS/$NPU_VISIBLE_DEVICES"; false'""", "went bad while the step ran"),
    ],
)
def test_the_run_exits_3_if_too_few_remain(step, settings, reason):
    record = step(settings)
    assert record.exit_code == 3
    assert reason in record.reason
    assert "ECC error" in record.reason


@pytest.mark.parametrize(("workers", "expected"), [("", "aabbcc"), ("workers = 4", "aabc")])
def test_workers_share_a_unit_once_each_has_one(step, workers, expected):
    scripts = "".join(f'scripts.s{n}.run = "true"\n' for n in range(6))
    processes = step(f'kind = "scripts"\nworkers-per-gpu = 2\n{workers}\n{scripts}').findings.tests.processes
    assert "".join(sorted({each.worker: each.gpus[0] for each in processes}.values())) == expected


def test_a_worker_leaves_a_shared_unit_that_another_has_found_bad(step, offline, faults, monkeypatch):
    monkeypatch.setenv("NPU_VISIBLE_DEVICES", "a,b")
    script = f"""
        if [ $NPU_VISIBLE_DEVICES = a ] && mkdir $FAULTS/first; then
            until [ -e $FAULTS/second ]; do sleep 0.05; done
            touch $FAULTS/a; false
        fi
        [ $NPU_VISIBLE_DEVICES = b ] || touch $FAULTS/second
        until grep -rqs --include='*.log' 'is set[ ]aside' {offline.root}/.pipeline/runs; do sleep 0.05; done
    """
    scripts = "".join(f"scripts.s{n}.run = '''{script}'''\n" for n in range(4))
    record = step(f'kind = "scripts"\nworkers-per-gpu = 2\ntimeout = 120\n{scripts}')
    assert (record.findings.summary, units_used(record)) == ("4 passed (bad GPUs set aside: a)", {"b"})


@pytest.mark.parametrize(
    ("old", "new", "build"),
    [
        ("NPU_VISIBLE", "OTHER_VISIBLE", "passed"),
        ("a b c", "d", "cached"),
        ("visible =", 'probe = "true"\nvisible =', "cached"),
        ("visible =", 'mounts = ["/usr"]\nvisible =', "cached"),
    ],
)
def test_a_result_is_not_reused_under_another_description(offline, run, faults, old, new, build):
    steps = '[image]\n[steps.build]\ninputs = []\nrun = "true"\n[steps.test]\ninputs = []\nrun = "true"\n'
    config = f"{steps}gpus = 1\ncache = true\n{DEVICE}"
    run(offline.configure(config), "ci-npu")
    again = run(offline.configure(config.replace(old, new)), "ci-npu")
    assert (again["build"].status, again["test"].status) == (build, "passed")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("devices.npu", "devices.cuda", "devices.cuda: this name is taken"),
        ("devices.npu", "devices.NPU", "lowercase"),
        ("devices.npu", "devices.tpu", "unknown device 'npu'"),
        ('visible = "NPU_VISIBLE_DEVICES"', 'nodes = ["/dev/npu"]', "which unit is its own"),
        ('visible = "NPU_VISIBLE_DEVICES"', 'nodes = ["/dev/npu{{ index }}"]', "no other template"),
        ("NPU_VISIBLE_DEVICES", "A B", "name of a variable"),
    ],
)
def test_a_wrong_description_is_refused(offline, old, new, message):
    load(offline.configure(DEVICE).root)  # Nothing of an earlier project is left.
    with pytest.raises(ConfigError, match=message):
        load(offline.configure(DEVICE.replace(old, new)).root)


def test_the_hosts_variable_narrows_the_list_and_a_sentence_is_no_id(offline, monkeypatch):
    load(offline.configure(DEVICE).root)
    monkeypatch.setenv("NPU_VISIBLE_DEVICES", "c, a,z")
    assert [gpu.id for gpu in devices.get("npu").find()] == ["c", "a"]
    load(offline.configure(DEVICE.replace("a b c", "'No devices found'")).root)
    with pytest.raises(MachineError, match="one id a line, and printed 'No devices found'"):
        devices.get("npu").find()


@pytest.mark.parametrize("flags", [[], ["--without-gpu"]])
@pytest.mark.parametrize("command", ["fail", "echo a; fail", "fail | cut -f1", "fail | grep npu"])
def test_a_list_that_fails_is_an_error(offline, run, command, flags):
    device = f"list = 'fail() {{ echo driver is stuck >&2; return 1; }}; {command}'\nvisible = 'V'"
    offline.configure(f"targets.npu.device = 'npu'\nsteps.test = {{ gpus = 1, run = 'true' }}\n[devices.npu]\n{device}")
    assert "driver is stuck" in call(offline, "run", "test-npu", "--runtime=host", *flags, expect=3)


@pytest.mark.parametrize(
    ("command", "said"), [("absent-tool | grep npu", "absent-tool: command not found"), ("echo | grep npu", "has none")]
)
def test_a_list_whose_tool_is_missing_or_finds_nothing_means_none(offline, run, command, said):
    device = f"list = '{command}'\nvisible = 'V'"
    offline.configure(f"targets.npu.device = 'npu'\nsteps.test = {{ gpus = 1, run = 'true' }}\n[devices.npu]\n{device}")
    assert said in run(offline, "test-npu", without_gpu=True)["test"].reason


def test_doctor_does_not_pass_a_unit_that_was_not_probed(offline, run, faults):
    offline.configure(f"[image]\n{DEVICE}probe = 'echo not probed: it is full'")
    assert "it is full" in call(offline, "doctor", "--gpu", "--runtime=host", expect=3)


def test_doctor_tries_each_unit_and_fails_with_none(offline, run, faults):
    offline.configure(f"[image]\n{DEVICE}probe = 'test $NPU_VISIBLE_DEVICES != b && echo fine'")
    lines = call(offline, "doctor", "--gpu", "--runtime=host", expect=3).splitlines()
    assert [(line.split()[0], line.partition("(")[2]) for line in lines if "npu GPU" in line] == [
        ("ok", "a): fine"),
        ("FAULT", "b): its probe exited with code 1"),
        ("ok", "c): fine"),
    ]
    hidden = dict.fromkeys([f"{name}_VISIBLE_DEVICES" for name in ("NPU", "CUDA", "ROCR", "MUSA")], "")
    assert "no kernel has run" in call(offline, "doctor", "--gpu", env=hidden, expect=3)


IN_CONTAINERS = """
import os, pathlib, time, pytest
unit, out = os.environ["NPU_VISIBLE_DEVICES"], pathlib.Path(os.environ["PIPELINE_OUT"])

@pytest.mark.parametrize("n", range(12))
def test_it(n):
    assert {*os.listdir("NODES")} == {"npu" + unit, "npu_ctl"}
    assert open("NODES/npu" + unit, "r+b", buffering=0).read(1) == bytes(1)
    assert not os.access("DRIVER/version", os.W_OK)
    if unit == "b":
        (out / "broken-b").touch()
        os.abort()
    while os.environ["PIPELINE_WORKERS"] == "2" and not (out / "broken-b").exists():
        time.sleep(0.05)  # Or else this worker could take all the tests.
"""


@pytest.mark.slow
def test_shards_on_a_real_engine_survive_a_unit_that_goes_bad(project, tmp_path, faults):
    nodes, driver = tmp_path / "dev", tmp_path / "driver"
    nodes.mkdir(), driver.mkdir(), (driver / "version").touch()
    for name in ("a", "b", "c", "_ctl"):
        os.mknod(nodes / f"npu{name}", stat.S_IFCHR | 0o666, os.stat("/dev/zero").st_rdev)
    description = f"""{DEVICE}
nodes = ["{nodes}/npu{{{{ id }}}}", "{nodes}/npu_ctl"]
mounts = ["{driver}"]
probe = 'test -e {driver}/version -a ! -e "/pipeline/out/broken-$NPU_VISIBLE_DEVICES"'
"""
    tests = IN_CONTAINERS.replace("NODES", str(nodes)).replace("DRIVER", str(driver))
    sample = Sample(project, "npu").fill({"test_a.py": tests}, "gpus = 1" + description)
    first = sample.run("--shard=1/2", env={"NPU_VISIBLE_DEVICES": "b,a"})
    assert (first.code, first.step.findings.summary) == (0, "6 passed (bad GPUs set aside: b)"), first.output
    (nodes / "npua").unlink()
    second = sample.run("--shard=2/2", env={"NPU_VISIBLE_DEVICES": "a,c"})
    assert (second.code, units_used(second.step)) == (0, {"c"}), second.output
    merged = sample.report(first, second)
    assert (merged.code, "12 passed" in merged.output) == (0, True), merged.output
    doctor = project.pipeline("doctor", "--gpu", expect=3).output.splitlines()
    assert [line.split()[0] for line in doctor if "npu GPU" in line] == ["FAULT", "ok", "ok"]


@pytest.mark.slow
def test_a_replay_takes_the_description_from_the_users_own_file(offline, faults, tmp_path):
    config = f'[image]\n[steps.test]\ngpus = 1\nrun = "false"\n{DEVICE}'
    offline.configure(config.replace("printf", f"touch {tmp_path}/listed; printf"))
    bundle = offline.run("test-npu", "--runtime=host", expect=1).folder / "repro.tar.gz"
    (tmp_path / "listed").unlink()
    trusting = ("repro", bundle, "--runtime=host", "--allow-network", "--allow-credentials")
    assert "unknown device 'npu'" in offline.configure("[image]").pipeline(*trusting, expect=2).output
    assert "The same failure" in offline.configure(config).pipeline(*trusting, expect=1).output
    assert not (tmp_path / "listed").exists()
