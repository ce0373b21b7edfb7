import pytest

from pipeline.common.errors import ConfigError
from pipeline.sources.pin_files import Pin, parse_pin
from pipeline.storage.files import read_text
from tests.support.inprocess import call
from tests.support.projects import commit, git

HASH = "0123456789abcdef0123456789abcdef01234567"


@pytest.mark.parametrize(
    ("text", "pin"),
    [
        ("#12345", Pin(pull_request=12345)),
        (HASH, Pin(HASH)),
        (HASH.upper(), Pin(HASH)),
        ("release/2.4", Pin("release/2.4")),
        ("tags/v2.0.0", Pin("tags/v2.0.0")),
        ("pull/7/head", Pin("pull/7/head")),
        ("pull/7/head:7", Pin("pull/7/head")),
        (f"# 2024-05-01, for the new API\n{HASH}", Pin(HASH)),
        (f"{HASH}  # nightly", Pin(HASH)),
    ],
)
def test_every_form_however_it_was_saved(tmp_path, text, pin):
    for data in (text.encode(), f"  {text} \n\n".replace("\n", "\r\n").encode("utf-8-sig")):
        (tmp_path / "pin").write_bytes(data)
        assert parse_pin(read_text(tmp_path / "pin"), "pin") == pin


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("82731", "Write #82731"),
        ("##82731", "'##82731' is not"),
        ("", "contains no pin"),
        ("# 82731", "contains no pin"),
        ("#1\n#1", "contains 2 pins"),
        ("<<<<<<< HEAD\n#1\n=======\n#2\n>>>>>>> x", "merge conflict"),
        ("--upload-pack=x", "is not"),
        ("main:refs/heads/x", "is not"),
        ("#12a", "is not"),
    ],
)
def test_a_mistake_is_an_error(text, problem):
    with pytest.raises(ConfigError, match=problem):
        parse_pin(text, "pin")


def test_the_flag_takes_any_ref_and_ci_gives_its_jobs_the_commit(offline, up):
    git(up, "tag", "v1", commit(up))
    git(up, "switch", "-c", "work")
    git(up, "tag", "v2", new := commit(up, {"a": "new"}))
    git(up, "update-ref", "refs/pull/7/head", new)
    offline.configure('[sources.up]\nurl = "../up.git"\nref = "v1"\n[steps.build]\nrun = "true"', {"noxfile.py": ""})
    commit(offline.root)
    for ref in ("work", "v2", new[:9], new.upper(), "#7", "pull/7/head"):
        assert f"--pin up={new}" in call(offline, "matrix", "--pin", f"up={ref}"), ref
    assert "--pin up: '-x' is not" in call(offline, "run", "build-cpu", "--pin=up=-x", expect=2)
