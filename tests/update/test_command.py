"""`pipeline update` on the host runtime."""

import json

import pytest

from pipeline.model.plan import SourcePlan
from pipeline.planning import lockfile
from pipeline.planning.loading import load
from tests.support.diffs import diff
from tests.support.inprocess import call
from tests.support.projects import commit, git, write

TEXT = "".join(f"line {number}\n" for number in range(1, 31))
CONFIG = """
[sources.up]  # The upstream.
url = "../up"
{}
[steps.build]
run = 'cp -r $PIPELINE_SOURCE_UP/[a-z]* $PIPELINE_OUT; ! grep -q broken $PIPELINE_OUT/state'
[steps.test]
needs = ["build"]
sources = []
run = '! grep -rq bad $PIPELINE_STEP_BUILD'
"""
HEADER = b"From: Ann <ann@example.invalid>\nSubject: Why\n\n"


def edited(**lines):
    """Such as `edited(at2="ours")`."""
    return "".join(f"{lines.get(f'at{number}', f'line {number}')}\n" for number in range(1, 31))


@pytest.fixture
def up(tmp_path):
    git(tmp_path / "up", "tag", "v1", commit(tmp_path / "up", dict.fromkeys("abc", TEXT) | {"state": "fine"}))
    return tmp_path / "up"


@pytest.fixture
def patched(offline, up):
    patch = HEADER + diff("a", TEXT, edited(at2="ours", at20="ours"))
    offline.configure(CONFIG.format('pin-file = "pin"\npatches = "patches"'))
    commit(offline.root, {"patches/1.patch": patch, "pin": f"# Tested.\r\n{git(up, 'rev-parse', 'v1')}\r\n".encode()})
    return offline


def update(project, *arguments, expect=0):
    """The lines of the output. After a failure, no file of the project may have changed."""
    commit(project.root)
    lines = call(project, "update", *arguments, "--runtime=host", expect=expect).splitlines()
    assert not (expect and "--all" not in arguments and git(project.root, "status", "--porcelain"))
    return lines


def resolve(project, files):
    write(checkout := project.root / ".pipeline/edit/up", files)
    git(checkout, "add", "--all")


def test_patches_are_carried_merged_and_dropped_and_the_next_run_is_cached(patched, up):
    others = {"2.patch": diff("b", TEXT, edited(at5="taken")), "3.patch": diff("c", TEXT, edited(at5="ours"))}
    write(patched.root / "patches", others | {"series": "1.patch\n2.patch\n3.patch # Last.\n"})
    git(up, "mv", "a", "moved")
    git(up, "tag", "v2", new := commit(up, {"moved": edited(at18="theirs"), "b": edited(at5="taken")}))
    commit(up, {"state": "bad"})
    assert "dropped patches/2.patch" in "".join(update(patched, "up", "--to", "v2", "test-cpu"))
    changed = ["M patches/1.patch", " D patches/2.patch", " M patches/series", " M pin"]
    assert git(patched.root, "status", "--porcelain").split("\n") == changed
    assert (patched.root / "pin").read_bytes() == f"# Tested.\r\n{new}\r\n".encode()
    assert (patched.root / "patches/series").read_text() == "1.patch\n3.patch # Last.\n"
    assert (patched.root / "patches/1.patch").read_bytes().startswith(HEADER)
    assert (patched.out("build") / "moved").read_text() == edited(at2="ours", at18="theirs", at20="ours")
    call(patched, "run", "test-cpu", "--runtime=host")
    steps = json.loads((patched.root / ".pipeline/runs/latest/run.json").read_text())["steps"]
    assert [step["status"] for step in steps if step["name"] in ("build", "test")] == ["cached", "cached"]


@pytest.mark.slow
def test_each_conflict_is_named_and_the_same_command_goes_on_to_the_same_commit(patched, up):
    patched.write(
        {"patches/2.patch": diff("a", edited(at2="ours", at20="ours"), edited(at2="ours", at20="ours", at28="ours"))}
    )
    near = commit(up, {"a": edited(at4="near")})
    git(up, "switch", "-c", "side")
    first = commit(up, {"a": edited(at4="near", at20="theirs")}, "Rewrite it")
    git(up, "switch", "main")
    second = commit(up, {"a": edited(at4="near", at28="theirs")})
    git(up, "merge", "--no-edit", "side")
    head = commit(up)
    for _ in range(2):
        lines = update(patched, "up", expect=1)
        assert "patches/1.patch conflicts: a: hunk #2 (line 17)" in lines
        assert lines[-1] == first != near
    commit(up, {"state": "bad"})
    resolve(patched, {"a": edited(at2="ours", at4="near", at20="both", at28="theirs")})
    assert "unsaved work on another commit" in update(patched, "up", "--to=v1", expect=2)[-1]
    assert update(patched, "up", expect=1)[-1] == second
    resolve(patched, {"a": (resolved := edited(at2="ours", at4="near", at20="both", at28="both"))})
    update(patched, "up")
    assert head in (patched.root / "pin").read_text()
    assert (patched.out("build") / "a").read_text() == resolved
    assert (patched.root / "patches/1.patch").read_bytes().startswith(HEADER)
    assert "2 of 2" in call(patched, "patches", "check")
    call(patched, "patches", "edit")


@pytest.mark.parametrize("state", ["bad", "broken"])
@pytest.mark.slow
def test_a_failing_test_or_build_is_bisected_with_the_patches_carried(patched, up, state):
    commit(up, {"a": edited(at18="near")})
    culprit = commit(up, {"state": state})
    commit(up)
    lines = update(patched, "up", "test-cpu", expect=1)
    assert lines[-1] == culprit
    assert any(line.startswith("to replay: pipeline repro ") for line in lines)


@pytest.mark.slow
def test_a_wrong_resolution_is_not_blamed_on_the_upstream_and_can_be_mended(patched, up):
    commit(up, {"a": edited(at20="theirs")})
    commit(up)
    update(patched, "up", expect=1)
    resolve(patched, {"a": edited(at20="bad")})
    assert update(patched, "up", expect=1)[-1] == "up is not updated."
    resolve(patched, {"a": edited(at20="mended")})
    git(patched.root / ".pipeline/edit/up", "commit", "--amend", "--no-edit")
    update(patched, "up")
    assert "+mended" in (patched.root / "patches/1.patch").read_text()


def test_restart_discards_a_resolution(patched, up):
    culprit = commit(up, {"a": edited(at20="theirs")})
    update(patched, "up", expect=1)
    resolve(patched, {"a": edited(at20="both")})
    assert update(patched, "up", "--restart", expect=1)[-1] == culprit


@pytest.mark.parametrize("branch", ["patches", "upstream"])
def test_restart_leaves_no_commit_for_a_later_save(patched, up, branch):
    call(patched, "patches", "edit")
    git(checkout := patched.root / ".pipeline/edit/up", "switch", branch)
    commit(checkout, {"b": "discarded"})
    update(patched, "up", "--restart")
    assert call(patched, "patches", "save") == "No patch changed.\n"


def test_restart_after_a_finished_rebase_lets_no_save_delete_patches(patched, up):
    commit(up, {"a": edited(at20="theirs")})
    update(patched, "up", expect=1)
    resolve(patched, {"a": edited(at20="both")})
    git(patched.root / ".pipeline/edit/up", "-c", "core.editor=true", "rebase", "--continue")
    update(patched, "up", "--restart", "--to=v1")
    assert "was abandoned" in call(patched, "patches", "save", expect=2)


@pytest.mark.slow
def test_each_series_is_carried_and_no_resolution_is_lost_between_them(patched, up):
    folders = """["patches", { path = "gpu", when = "device == 'cuda'" }, { path = "old", when = "options.old" }]"""
    targets = '[options]\nold = false\n[targets.cpu]\n[targets.cuda]\ndevice = "cuda"'
    files = {"gpu/1.patch": diff("b", TEXT, edited(at5="gpu")), "old/1.patch": diff("c", TEXT, edited(at5="old"))}
    patched.configure(CONFIG.format(f'pin-file = "pin"\npatches = {folders}\n{targets}'), files)
    commit(up, {"a": edited(at20="theirs"), "b": edited(at5="theirs"), "c": edited(at5="old")})
    update(patched, "up", expect=1)
    resolve(patched, {"a": edited(at20="both")})
    assert "gpu/1.patch conflicts: b: hunk #1 (line 2)" in update(patched, "up", expect=1)
    assert "--restart" in update(patched, "up", "--to=v1", expect=2)[-1]
    resolve(patched, {"b": edited(at5="both")})
    update(patched, "up")
    assert all("+both" in (patched.root / name / "1.patch").read_text() for name in ("patches", "gpu"))
    assert [file.name for file in (patched.root / "old").iterdir()] == [".gitkeep"]
    call(patched, "patches", "check")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ref", "arguments", "after"),
    [("v1", ["--to=v2"], "v2"), ("v1", [], "HASH"), ("main", [], "main"), ("v2", ["--to=main~1"], "HASH")],
)
def test_without_a_pin_file_ref_and_the_lock_file_move(offline, up, ref, arguments, after):
    if ref == "v2":
        git(up, "tag", "v2")
    offline.configure(CONFIG.format(f'ref = "{ref}" # Why.'))
    before = (offline.root / "pipeline.toml").read_text()
    lock(offline, git(up, "rev-parse", "HEAD"))
    git(up, "tag", "--force", "v2", new := commit(up, {"state": "new"}))
    if ref == "v2":
        commit(up)
    update(offline, "up", *arguments)
    assert (offline.root / "pipeline.toml").read_text() == before.replace(f'"{ref}"', f'"{after.replace("HASH", new)}"')
    assert json.loads((offline.root / "pipeline.lock").read_text())["sources"]["up"]["commit"] == new
    assert "source up" not in call(offline, "run", "build-cpu", "--dry-run").partition("\n")[0]


def test_a_pin_stays_if_the_upstream_has_nothing_newer(offline, up):
    git(up, "tag", "v2", commit(up))
    git(up, "reset", "--hard", "v1")
    assert "No file had to change" in update(offline.configure(CONFIG.format('ref = "v2"')), "up")[-1]


def lock(project, at):
    source = load(project.root).config.sources["up"]
    asked = lockfile.source_request(source.url, SourcePlan(url="", ref=source.ref))
    project.write({"pipeline.lock": lockfile.encode(lockfile.Lock(sources={"up": lockfile.LockedSource(asked, at)}))})


@pytest.mark.slow
def test_all_leaves_a_patch_of_the_updates_that_pass_and_a_summary(patched, up, tmp_path):
    old = commit(tmp_path / "lib", {"value": "fine"})
    culprit = commit(tmp_path / "lib", {"value": "bad"}, "Break <b>it")
    new = commit(up, {"a": edited(at18="near")})
    more = f'[sources.lib]\nurl = "../lib"\nref = "{old}"\n[steps.lib]\nrun = "grep -q fine $PIPELINE_SOURCE_LIB/value"'
    patched.configure(CONFIG.format(f'pin-file = "pin"\npatches = "patches"\n{more}'))
    update(patched, "--all", "--output", tmp_path / "out", "ci-cpu", expect=1)
    summary = (tmp_path / "out/summary.md").read_text()
    assert all(words in summary for words in ("up: updated", "lib: not updated", f"{culprit[:12]} Break &lt;b&gt;it"))
    changed = git(patched.root, "diff")
    git(patched.root, "reset", "--hard")
    git(patched.root, "apply", tmp_path / "out/update.patch")
    assert new in changed == git(patched.root, "diff")


def test_a_file_that_changes_during_the_session_is_not_overwritten(patched, up):
    commit(up, {"a": edited(at18="near")})
    step = f'[steps.meddle]\nrun = "echo mine >>{patched.root}/patches/1.patch"'
    patched.configure(CONFIG.format(f'pin-file = "pin"\npatches = "patches"\n{step}'))
    commit(patched.root)
    assert "was changed during" in call(patched, "update", "up", "meddle-cpu", "--runtime=host", expect=2)
    assert git(patched.root, "diff", "--numstat").split() == ["1", "0", "patches/1.patch"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "name a source"),
        ("upp", "Did you mean 'up'?"),
        ("up --to nothing", "has no branch, tag or commit 'nothing'"),
        ("up --to v1 tset-cpu", "Did you mean 'test-cpu'?"),
        ("up image-cpu", "does not use up"),
        ("up --dry-run", "cannot be used in an update"),
        ("up --shard 1/2", "cannot be used in an update"),
        ("up --source up=../up", "no source to update"),
        ("--all --to v1", "--to needs the name"),
    ],
)
def test_wrong_arguments(patched, arguments, message):
    assert message in update(patched, *arguments.split(), expect=2)[-1]
