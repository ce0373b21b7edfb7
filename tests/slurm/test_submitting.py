"""`--on slurm` with a stand-in that runs each job's real script at once, on the host."""

import os
import subprocess
from collections import Counter

import pytest

from pipeline.ci.slurm.client import Client
from tests.support.inprocess import call

CONFIG = """
[targets.cpu]
runtime = "host"
[steps.build]
run = "echo $RANDOM$RANDOM >$PIPELINE_OUT/file; eval ${END:-true}"
pass-env = ["END"]
cache = false
[steps.use]
needs = ["build"]
runs-on = "big"
run = "true"
[image]
"""


class StandIn:
    def __init__(self, monkeypatch):
        self.submitted, self.fates = [], []
        """A fate is a list with the variables of each run of the next job. Without one, a job runs once."""
        monkeypatch.setattr(Client, "submit", self.submit)
        monkeypatch.setattr(Client, "queued", lambda client: Counter())

    def submit(self, script, count, options, log):
        self.submitted.append(log.removeprefix("logs/").partition("-array")[0])
        for index in range(count):
            for more in self.fates.pop(0) if self.fates else [{}]:
                env = os.environ | more | {"SLURM_ARRAY_TASK_ID": str(index)}
                subprocess.run(["bash"], input=script, text=True, env=env)
        return "1"


@pytest.fixture
def slurm(monkeypatch):
    return StandIn(monkeypatch)


@pytest.mark.slow
def test_a_killed_job_is_submitted_again_and_a_repeated_one_counts_once(offline, slurm):
    slurm.fates = [[{"END": "kill -KILL $PPID"}], [{}, {"END": "false"}]]
    assert "use-cpu: passed" in call(offline.configure(CONFIG), "run", "ci-cpu", "--on=slurm")
    assert slurm.submitted == ["build-try1", "build-try2", "test-try1"]


def test_a_failure_stands_and_is_not_tried_again(offline, slurm):
    slurm.fates = [[{"END": "false"}, {}]]
    assert "to replay: pipeline repro" in call(offline.configure(CONFIG), "run", "ci-cpu", "--on=slurm", expect=1)
    assert slurm.submitted == ["build-try1"]


def test_a_job_that_stays_lost_never_passes(offline, slurm):
    slurm.fates = [[{}], [], [], []]
    assert "the job use-cpu is lost" in call(offline.configure(CONFIG), "run", "ci-cpu", "--on=slurm", expect=3)
    assert slurm.submitted == ["build-try1", "test-try1", "test-try2", "test-try3"]


def test_builds_get_no_gpu_and_shards_do(offline):
    config = """
        [targets.cuda]
        device = "cuda"
        toolkit = "13.0"
        runs-on = "gpu"
        [steps.build]
        kind = "wheel"
        cpus = 8
        [steps.test]
        kind = "pytest"
        install = ["build"]
        gpus = 2
        shards = 300
        [slurm]
        all-jobs = "--account=ml"
        options.gpu = ["--partition=gpu"]
    """
    lines = call(offline.configure(config), "run", "ci-cuda", "--on=slurm", "--dry-run").splitlines()
    assert lines[0] == "build: cuda: sbatch --cpus-per-task=8 --account=ml"
    assert lines[1:] == [
        f"test: test-cuda-{number}of300: sbatch --gres=gpu:2 --account=ml --partition=gpu" for number in range(1, 301)
    ]


@pytest.mark.parametrize(
    ("table", "flags", "message"),
    [
        ("all-jobs = '-p gpu'", [], 'as one "--name=value"'),
        ("all-jobs = '--array=1-2'", [], "--array cannot be set"),
        ("options.bgi = '--mem=1g'", [], "no `runs-on` has the label 'bgi'. Did you mean 'big'?"),
        ("", ["--shard=1/2"], "cannot take --shard"),
        ("", ["-k", "one"], "cannot take arguments for the test runner"),
        ("", ["--runtime=inside"], "not done for a cluster's job"),
    ],
)
def test_refusals(offline, table, flags, message):
    offline.configure(f"{CONFIG}[slurm]\n{table}")
    assert message in call(offline, "run", "ci-cpu", "--on=slurm", *flags, expect=2)
