"""What the one place through which data leaves lets through, masks and refuses."""

import io
import json
import tarfile
import zipfile

import pytest

from pipeline.common.host_values import is_plain, secrets_in
from pipeline.common.masking import Masker
from pipeline.model.build_record import BuildRecord, Compile, Switch
from pipeline.storage import archive
from pipeline.storage.outgoing import Outgoing
from pipeline.storage.results import Result
from pipeline.storage.store import Store
from tests.release.support import FILES
from tests.support.inprocess import call
from tests.support.projects import commit, git

TOKEN, OTHER = "mt9Qx4Lr7Vb2Kd8Zs5Wn3Hc6", "ot5Hc3Wn8Zs2Kd7Vb4Lr9Qx1"
REPLAY = ("repro", "--runtime", "host", "--allow-network", "--allow-credentials")


@pytest.mark.parametrize(
    "value",
    [
        "",
        "1",
        "fast",
        "Release",
        "RelWithDebInfo",
        "7.5;8.0;9.0+PTX",
        "-O2 -march=native",
        "-I/opt/sdk/include -DUSE_X=ON",
        "2.5.0a0+git1a2b3c4",
        "/usr",
    ],
)
def test_a_switch_is_stored(value):
    assert is_plain("SETTING", value)


@pytest.mark.parametrize(
    ("name", "value", "in_files"),
    [
        ("MODE", "hunter2", []),
        ("MODE", "my cat is big", []),
        ("MODE", "483920", []),
        ("BRANCH", "feature/cuda12-support", []),
        ("TESTS", "TestConv2dBackwardGrad", []),
        ("IMAGE", "manylinux_2_28_x86_64", []),
        ("DB_PIN", "4839", []),
        ("DB_PASSWORD", "Release", ["Release"]),
        ("MODE", TOKEN, [TOKEN]),
        ("MODE", "0123456789abcdef01234567", ["0123456789abcdef01234567"]),
        ("MODE", "3f2b8c1e-77aa-4d09-b1c4-52e9d0a6f813", ["3f2b8c1e-77aa-4d09-b1c4-52e9d0a6f813"]),
        ("CFLAGS", f"-O2 -DKEY={TOKEN}", [TOKEN]),
        ("CFLAGS", "-f0123456789abcdef01234567", ["f0123456789abcdef01234567"]),
        ("SERVER", "db://ci:hunter22@host/x", ["hunter22"]),
    ],
)
def test_any_other_value_is_withheld_and_a_token_is_also_kept_out_of_files(name, value, in_files):
    assert (is_plain(name, value), sorted(set(secrets_in(name, value)))) == (False, in_files)


@pytest.mark.parametrize("length", [20, 400, 5000])
def test_any_ten_characters_of_a_token_are_masked(length):
    token = "".join(f"{number:x}q" for number in range(4096, 9999))[:length]
    mask = Masker([token])
    for start in (*range(7), length // 2, length - 10):
        assert mask(f"<{token[start : start + 10]}> <{token[start : start + 9]}>") == f"<***> <{token[start:][:9]}>"


def test_the_key_in_a_key_file_is_masked_by_itself():
    assert Masker([json.dumps({"type": "account", "key": TOKEN})])(f"account {TOKEN[3:]}") == "account ***"


@pytest.fixture
def failed(offline, run):
    script = 'echo "$TOOL_MODE $(echo "${TOOL_KEY-none}" | cksum)"; false'
    commit(offline.configure(f"[steps.build]\npass-env = ['TOOL_*']\nrun = '{script}'\n[image]").root)
    env = {"TOOL_MODE": "Release", "TOOL_KEY": TOKEN, "TOOL_WORD": "swordfish"}
    call(offline, "run", "build-cpu", "--runtime", "host", env=env, expect=1)
    return offline


def test_a_plan_and_a_bundle_hold_switches_and_no_other_host_value(failed):
    folder = failed.root / ".pipeline/runs/latest"
    with tarfile.open(folder / "repro.tar.gz") as bundle:
        manifest = bundle.extractfile(archive.MANIFEST).read().decode()
    for text in (manifest, (folder / "plan.json").read_text()):
        assert ('"TOOL_MODE": "Release"' in text, TOKEN in text, "swordfish" in text) == (True, False, False)
    assert json.loads(manifest)["plan"]["jobs"][0]["withheld"].keys() == {"TOOL_KEY", "TOOL_WORD"}


def test_a_replay_takes_them_from_the_environment_and_names_those_that_are_missing_or_differ(failed):
    same = call(failed, *REPLAY, env={"TOOL_MODE": "Debug", "TOOL_KEY": TOKEN, "TOOL_WORD": "swordfish"}, expect=1)
    assert ("The same failure happened" in same, "then:" in same, "had the variable" in same) == (True, False, False)
    other = call(failed, *REPLAY, env={"TOOL_KEY": OTHER}, expect=1)
    assert "TOOL_KEY, whose value differs" in other
    assert "TOOL_WORD, which is missing" in other
    assert "TOOL_MODE" not in other


def test_a_bundle_gets_no_variable_that_the_users_own_project_does_not_pass(failed):
    commit(failed.configure("[steps.build]\nrun = 'false'\n[image]").root)
    assert "was not given yours (--secret TOOL_KEY)" in call(failed, *REPLAY, env={"TOOL_KEY": TOKEN}, expect=1)
    assert "TOOL_KEY" not in call(failed, *REPLAY, "--secret", "TOOL_KEY", env={"TOOL_KEY": TOKEN}, expect=1)


def test_a_build_may_record_its_version_branch_and_commit(offline, run, monkeypatch, tmp_path):
    sha = commit(offline.configure("[steps.build]\npass-env = ['CI_*']\nrun = 'env >$PIPELINE_OUT/env'").root)
    for name, value in {"CI_SHA": sha, "CI_VERSION": "2.1.0.dev20300101", "CI_BRANCH": "fix/cuda12-build"}.items():
        monkeypatch.setenv(name, value)
    assert run(offline, "build-cpu", export=tmp_path / "export")["build"].status == "passed"
    assert sha.encode() in (tmp_path / "export/results.tar").read_bytes()


def test_a_result_that_holds_a_password_is_reused_only_while_that_is_known(offline, run, monkeypatch, tmp_path):
    script = "echo ${PIP_EXTRA_INDEX_URL:-} >$PIPELINE_OUT/index"
    offline.configure(f"[steps.build]\nnetwork = true\ncache = true\nrun = '{script}'")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"https://ci:{TOKEN}@index.invalid")
    assert [run(offline, "build-cpu")["build"].status for _ in range(2)] == ["passed", "cached"]
    assert (
        "cannot be exported: a secret is in index" in run(offline, "build-cpu", export=tmp_path / "no")["build"].reason
    )
    monkeypatch.delenv("PIP_EXTRA_INDEX_URL")
    assert run(offline, "build-cpu", export=tmp_path / "export")["build"].status == "passed"
    assert (offline.out("build") / "index").read_text() == "\n"
    assert TOKEN.encode() not in (tmp_path / "export/results.tar").read_bytes()


@pytest.mark.parametrize("given", ['secrets = ["SALT"]', 'pass-env = ["SALT"]'])
def test_a_wheel_that_holds_a_secret_is_not_published(offline, run, monkeypatch, given):
    files = FILES | {"backend.py": FILES["backend.py"].replace("ZipInfo(path), text", "ZipInfo(path), text * 9, 8")}
    steps = f'[steps.build]\nkind = "wheel"\n{given}\n[steps.publish]\nkind = "publish"\nneeds = ["build"]\n[image]'
    commit(offline.configure(steps, files).root)
    monkeypatch.setenv("SALT", TOKEN)
    (refused,) = (step for step in run(offline, "publish", publish_despite=["untested"]).values() if step.failed)
    assert ("a secret" in refused.reason, "demo-1.0-py3-none-any.whl" in refused.reason) == (True, True)
    assert not (offline.root / ".pipeline/out/publish/dist").exists()


@pytest.mark.parametrize("later", [None, OTHER])
def test_a_workspace_starts_empty_when_its_secrets_change(offline, run, monkeypatch, later):
    script = (
        'for f in $PIPELINE_BUILD/left $PIPELINE_ROOT/ccache/left; do mkdir -p ${f%/*}; echo "${TOKEN:-}" >>$f; done'
    )
    offline.configure(f"[steps.build]\nsecrets = ['TOKEN']\nkeep = ['$PIPELINE_BUILD']\nrun = '{script}'")
    monkeypatch.setenv("TOKEN", TOKEN)
    assert [run(offline, "build-cpu")["build"].build for _ in range(2)] == ["clean", "incremental"]
    monkeypatch.setenv("TOKEN", later or "")
    assert run(offline, "build-cpu")["build"].build == "clean"
    assert [file.read_text() for file in offline.root.glob(".pipeline/work/**/left")] == [f"{later or ''}\n"] * 2


def test_shards_that_had_a_secret_keep_what_needs_them_out_of_the_remote_cache(offline, run, monkeypatch, tmp_path):
    offline.configure("""
        [steps.test]
        kind = "scripts"
        secrets = ["TOKEN"]
        scripts = { one.run = "true", two.run = "true" }
        [steps.after]
        needs = ["test"]
        run = "true"
    """)
    monkeypatch.setenv("TOKEN", TOKEN)
    for index in (1, 2):
        run(offline, "test-cpu", shard=(index, 2), export=tmp_path / "exports" / str(index))
    monkeypatch.delenv("TOKEN")
    monkeypatch.setenv("PIPELINE_REMOTE_CACHE", (remote := tmp_path / "remote").as_uri())
    remote.mkdir()
    assert run(offline, "after-cpu", imports=[tmp_path / "exports"], push_cache=True)["after"].remote is None
    assert "a secret was given" in (offline.root / ".pipeline/runs/latest/logs/after-cpu.log").read_text()


def test_a_bundle_leaves_out_an_archive_and_a_git_pack_that_hold_a_secret(offline, run, monkeypatch, tmp_path):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("settings", f"token = {TOKEN}\n" * 9)
    commit(upstream := tmp_path / "up", {"settings": f"token = {TOKEN}\n" * 9})
    config = f'[sources.up]\nurl = "{upstream}"\n[steps.build]\nsecrets = ["TOKEN"]\nrun = "false"'
    offline.configure(config, {"old.zip": packed.getvalue(), "notes": f"it is {TOKEN}."})
    for token, packs in ((OTHER, [git(upstream, "rev-parse", "HEAD")]), (TOKEN, [])):
        monkeypatch.setenv("TOKEN", token)
        run(offline, "build-cpu")
        with tarfile.open(offline.root / ".pipeline/runs/latest/repro.tar.gz") as bundle:
            members = {name: bundle.extractfile(name).read() for name in bundle.getnames()}
        assert list(json.loads(members[archive.MANIFEST])["packs"]) == packs
    assert sorted(json.loads(members[archive.MANIFEST])["redacted"]) == ["project/notes", "project/old.zip"]
    assert members["project/notes"] == b"it is ***."
    assert members["project/old.zip"].startswith(b"This file was left out")


def test_a_cloud_key_in_the_checkout_is_masked_in_the_bundle(offline, run, monkeypatch):
    offline.configure('[steps.build]\nrun = "cat key.json; false"', {"key.json": json.dumps({"key": TOKEN})})
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(offline.root / "key.json"))
    assert TOKEN not in run(offline, "build-cpu")["build"].reason
    with tarfile.open(offline.root / ".pipeline/runs/latest/repro.tar.gz") as bundle:
        assert bundle.extractfile("project/key.json").read() == b"***"


def test_a_build_record_holds_no_secret_and_no_part_of_a_withheld_value(offline):
    masker = Masker(["hunter22", TOKEN], {"CFLAGS": "-O2 -DWORD=swordfish"})
    compiled = Compile(tool="cc", folder=TOKEN, flags=("-O2", "-DWORD=swordfish", "-DA=hunter22", "-DB=kept-as-it-is"))
    record = BuildRecord(compiles=(compiled,), switches=(Switch(kind="cmake", name="WORD", value="swordfish"),))
    masked = Outgoing(masker, Store(offline.cache)).masked(record)
    assert (masked.compiles[0].folder, masked.switches[0].value) == ("***", "***")
    assert masked.compiles[0].flags == ("-O2", "***", "-DA=***", "-DB=kept-as-it-is")


def test_a_bundle_has_no_hash_against_which_a_password_could_be_guessed(offline):
    assert Outgoing(Masker([TOKEN]), Store(offline.cache)).masked(Result(secrets_digest="abc")).secrets_digest == "***"


def test_what_is_compiled_with_a_secret_as_a_macro_is_not_exported(offline, run, monkeypatch, tmp_path):
    script = 'cc -O2 -c -DKEY=\\"$DB_PASSWORD\\" key.c -o $PIPELINE_OUT/key.o'
    source = "void use(char *); void f(void) { char key[] = KEY; use(key); }"
    offline.configure(f"[steps.build]\npass-env = ['DB_PASSWORD']\nrun = '{script}'", {"key.c": source})
    monkeypatch.setenv("DB_PASSWORD", "Marmalade-77")
    assert "a secret is in key.o" in run(offline, "build-cpu", export=tmp_path / "export")["build"].reason
