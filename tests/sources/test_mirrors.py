import shutil

import pytest

from pipeline.common.errors import ConfigError, MachineError
from pipeline.model.plan import SourcePlan
from pipeline.sources.mirrors import mirror_name
from tests.support.projects import commit, git, write
from tests.support.servers import serving


def head(resolver, url, ref="main", **more):
    return resolver.resolve(SourcePlan(url=str(url), ref=ref, **more)).repositories[0].commit


def test_every_kind_of_ref(resolver, up):
    first = commit(up, {"a": "1"})
    git(up, "tag", "-a", "v1", "-m", "v1")
    git(up, "branch", "release/1")
    second = commit(up, {"a": "2"})
    git(up, "update-ref", "refs/pull/7/head", first)
    refs = {first[:9]: first, "v1": first, "tags/v1": first, "release/1": first, "pull/7/head": first, "HEAD": second}
    assert {ref: head(resolver, up, ref) for ref in refs} == refs
    for missing in ("nope", "f" * 40):
        with pytest.raises(ConfigError, match=f"has no .*{missing}"):
            head(resolver, up, missing)


def test_only_what_is_needed_is_fetched_and_a_pinned_commit_needs_no_upstream(resolver, store, up):
    first = commit(up, {"a": "1"})
    second = commit(up, {"a": "2"})
    git(up, "checkout", "-b", "other")
    other = commit(up, {"b": "1"})
    assert head(resolver, up) == second
    assert other not in git(
        store.folder / "mirrors" / mirror_name(str(up)), "cat-file", "--batch-all-objects", "--batch-check"
    )
    shutil.rmtree(up)
    assert (head(resolver, up, second), head(resolver, up, first)) == (second, first)


def test_a_branch_or_tag_that_moved_is_followed(resolver, up):
    first = commit(up, {"a": "1"})
    git(up, "tag", "v1")
    assert head(resolver, up) == head(resolver, up, "v1") == first
    second = commit(up, {"a": "2"})
    git(up, "tag", "--force", "v1")
    assert head(resolver, up) == second
    assert resolver.resolve(SourcePlan(url=str(up), ref="v1")).repositories[0].tags == {"v1": second}


def test_a_pull_request_is_used_until_it_has_landed_and_again_once_reverted(resolver, up):
    commit(up, {"a": "1"}, "Other work (#77)")
    git(up, "checkout", "-b", "feature")
    git(up, "update-ref", "refs/pull/7/head", proposed := commit(up, {"a": "2"}))
    git(up, "checkout", "main")
    assert head(resolver, up, pull_request=7) == proposed
    landed = commit(up, {"a": "2"}, "The feature (#7)")
    assert head(resolver, up, pull_request=7) == landed
    commit(up, {"a": "1"}, 'Revert "The feature (#7)"')
    assert head(resolver, up, pull_request=7) == proposed


def test_a_remote_upstream_cannot_name_a_local_folder_as_a_submodule(resolver, tmp_path, up):
    commit(tmp_path / "private", {"key": "secret"})
    commit(up, {"a": "1"})
    git(up, "submodule", "add", tmp_path / "private", "sub")
    commit(up)
    with serving(tmp_path) as server, pytest.raises(ConfigError, match="not allowed"):
        head(resolver, f"{server.url}/up.git")


@pytest.mark.parametrize("faults", [["503"], ["drop"], [None, None, "drop"], ["stall"]], ids=str)
def test_a_server_fault_is_retried(resolver, tmp_path, up, monkeypatch, faults):
    monkeypatch.setenv("PIPELINE_STALL_SECONDS", "2")
    wanted = commit(up, {"a": "1"})
    with serving(tmp_path) as server:
        server.faults = list(faults)
        assert head(resolver, f"{server.url}/up.git") == wanted
        assert not server.faults


def test_a_server_that_stays_down_is_the_machines_fault_and_a_missing_repository_is_not_retried(resolver, tmp_path, up):
    wanted = commit(up, {"a": "1"})
    with serving(tmp_path) as server:
        with pytest.raises(ConfigError, match="not found"):
            head(resolver, f"{server.url}/none.git")
        assert len(server.requests) == 1
        server.faults = ["503"] * 4
        with pytest.raises(MachineError, match="503"):
            head(resolver, f"{server.url}/up.git")
        assert head(resolver, f"{server.url}/up.git") == wanted


def test_credentials_are_used_and_not_stored(resolver, store, tmp_path, up):
    wanted = commit(up, {"a": "1"})
    with serving(tmp_path, login="me:hunter22") as server:
        assert head(resolver, f"{server.url.replace('//', '//me:hunter22@')}/up.git") == wanted
    assert not [file for file in store.folder.rglob("*") if file.is_file() and b"hunter22" in file.read_bytes()]


def test_a_fetch_removes_what_a_killed_one_left(resolver, store, up):
    commit(up, {"a": "1"})
    head(resolver, up)
    mirror = store.folder / "mirrors" / mirror_name(str(up))
    left = dict.fromkeys(["shallow.lock", "objects/pack/tmp_pack_x", "objects/89/tmp_obj_x"], "half")
    write(mirror, left)
    assert commit(up, {"a": "2"}) == head(resolver, up)
    assert not [name for name in left if (mirror / name).exists()]
