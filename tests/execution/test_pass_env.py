"""Globs in `pass-env`, and the kinds of its values."""

import pytest

from pipeline.common.host_values import is_plain, secrets_in
from pipeline.model.flags import Flags
from pipeline.planning.definitions import define
from pipeline.planning.facts import plan_project
from pipeline.planning.loading import load
from pipeline.storage.store import Store
from tests.support.inprocess import call

CONFIG = """
[steps.look]
run = 'env >$PIPELINE_OUT/env'
pass-env = ["SLURM_*", "P*", "AWS_*", "*_DEBUG", "GPU?"]
[steps.upload]
run = "true"
secrets = ["SLURM_JWT"]
"""
TAKEN = {"SLURM_JOB_ID": "7", "AWS_REGION": "here", "NCCL_DEBUG": "a b", "GPU0": "x"}
LEFT = dict.fromkeys(["SLURM_JWT", "AWS_SECRET_ACCESS_KEY", "PIPELINE_OUT", "GPU10", "slurm_x"], "made-up-value")


def test_a_glob_takes_what_matches_but_no_secret_and_none_of_our_variables(run, offline, monkeypatch):
    for name, value in (TAKEN | LEFT).items():
        monkeypatch.setenv(name, value)
    run(offline.configure(CONFIG), "look-cpu")
    seen = (offline.out("look") / "env").read_text()
    assert {f"{name}={value}" for name, value in TAKEN.items()} <= set(seen.splitlines())
    assert "made-up-value" not in seen
    monkeypatch.setenv("SLURM_JOB_ID", "8")
    assert run(offline, "look-cpu")["look"].status == "passed"


def test_shards_may_differ_in_what_a_glob_takes(offline, monkeypatch):
    def definition(job_id):
        monkeypatch.setenv("SLURM_JOB_ID", job_id)
        plan = plan_project(load(offline.configure(CONFIG).root), ["look-cpu"], Flags(), Store(offline.cache), print)
        return define(plan, plan.jobs[0])

    first, second = definition("1"), definition("2")
    assert (first.env != second.env, first.parts()) == (True, second.parts())


@pytest.mark.parametrize("pattern", ["*", "A B*", "1*"])
def test_a_glob_needs_a_part_of_a_name(offline, pattern):
    offline.configure(f'[steps.look]\nrun = "true"\npass-env = ["{pattern}"]')
    assert "such as SLURM_*" in call(offline, "run", "look-cpu", "--dry-run", expect=2)


@pytest.mark.parametrize(
    ("kind", "setting"),
    [
        *(("switch", f"VERSION={each}") for each in ("0.1.dev5+g3f9c2ab7d.d20261230", "1!2.0-rc1+" + "3f9c2ab7d0" * 4)),
        *(("switch", each) for each in ("CC=clang-17", "CUDA_HOME=/nowhere/cuda-12.8", "PIN_TORCH=2.7.0+cu128")),
        *(("other", each) for each in ("TAG=cu128torch2.7cxx11abiTRUE", "SHA=3f9c2ab7d04e", "MODE=marmalade-77")),
        *(("other", each) for each in ("TOKENIZER=bert-base", "AUTH_METHOD=kerberos", "TOKEN_URL=https://host/x")),
        *(("token", each) for each in ("DB_PASSWORD_PROD=Marmalade-77", "API_KEY_PROD=482199371055")),
        *(("token", each) for each in ("X=Pd2Mn5Bv8Cx1", "CC=Pd2Mn5Bv8Cx1Zl4K", "X=/Pd2Mn5Bv8Cx1/Zl4Kj7Hg")),
    ],
)
def test_the_kind_of_a_value(kind, setting):
    name, value = setting.split("=")
    assert kind == ("switch" if is_plain(name, value) else "token" if secrets_in(name, value) else "other")
