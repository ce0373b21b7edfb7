"""--export-cache: what a fork's pull request may read. Servers on loopback stand in for public and private hosts."""

import hashlib
import os
import re
import shutil

import pytest

from pipeline.runtimes.host import HostRuntime
from tests.execution.conftest import Runs
from tests.support.inprocess import call
from tests.support.projects import commit, git
from tests.support.servers import serving

LOGIN = "someone:made-up-Kd7LpR2s"
MAKES = (
    """run = 'n=made-by-$(echo {0}); echo $n >"$PIPELINE_OUT/f"; mkdir -p "$CCACHE_DIR"; echo $n >"$CCACHE_DIR/{0}"'"""
)
CONFIG = """
[sources.open]
url = "{public}/open.git"
[downloads.open]
url = "{public}/open"
sha256 = "{open}"
[steps.open]
sources = ["open"]
downloads = ["open"]
{makes[0]}
[steps.later]
needs = ["closed"]
sources = []
downloads = []
{makes[1]}
[steps.closed]
needs = ["open"]
{makes[2]}
"""
NEITHER = "sources = []\ndownloads = []\n"
DOWNLOAD = 'sources = []\n[downloads.closed]\nsha256 = "{closed}"\nurl = '
ONE_STEP = {
    "an upstream with a login": 'downloads = []\n[sources.closed]\nurl = "{private}/closed.git"',
    "an upstream that git redirects": 'downloads = []\n[sources.closed]\nurl = "{public}/redirected/closed.git"',
    "a submodule of an upstream": 'downloads = []\n[sources.closed]\nurl = "{public}/parent.git"',
    "an upstream at a path": 'downloads = []\n[sources.closed]\nurl = "{folder}/private/closed.git"',
    "a download with a login in .netrc": DOWNLOAD + '"{private}/closed"',
    "a download from a path": DOWNLOAD + '"{folder}/private/closed"',
    "a secret": NEITHER + 'secrets = ["KEY"]\ncache = true',
    "a value of the host": NEITHER + 'pass-env = ["KEY"]',
    "a mount": NEITHER + 'mounts.data = "{folder}/private"',
}
"""Each makes the step `closed` private."""


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """The private one is `localhost`, because .netrc knows no ports."""
    folder, digests = tmp_path_factory.mktemp("hosts"), {}
    for host, name in (("public", "open"), ("private", "closed")):
        commit(folder / host / f"{name}.git", {"code": name})
        (folder / host / name).write_text(text := f"{name} download\n")
        digests[name] = hashlib.sha256(text.encode()).hexdigest()
    (folder / ".netrc").write_text("machine localhost login {} password {}\n".format(*LOGIN.split(":")))
    with serving(folder / "public") as public, serving(folder / "private", login=LOGIN) as private:
        urls = {"public": public.url, "private": private.url.replace("127.0.0.1", "localhost")}
        (folder / ".gitconfig").write_text(f'[url "{urls["private"]}/"]\ninsteadOf = {public.url}/redirected/\n')
        commit(folder / "public/parent.git", {"code": ""})
        add_submodule(folder / "public/parent.git", folder / "private/closed.git", f"{urls['private']}/closed.git")
        shutil.copytree(folder / "public/open.git", folder / "public/redirected/closed.git")
        yield {"folder": folder, "makes": [MAKES.format(name) for name in ("open", "later", "closed")]} | urls | digests


def add_submodule(root, source, url):
    git(root, "clone", source, "lib")
    git(root / "lib", "remote", "set-url", "origin", url)
    commit(root, {".gitmodules": f'[submodule "lib"]\npath = lib\nurl = {url}\n'})
    git(root, "submodule", "init")


@pytest.fixture
def export(offline, hosts, monkeypatch, tmp_path):
    """Runs the steps, with the host standing in for an image. Returns the output, and what the new cache holds."""
    Runs(monkeypatch).image["packages"]["pip:some-tool"] = "1.0"
    monkeypatch.setattr(HostRuntime, "has_public_base", lambda *_: True)

    def export(env=None):
        env = {"HOME": str(hosts["folder"]), "KEY": "Vq3nZ8xT1mKd7LpR2sYw", "no_proxy": "*"} | (env or {})
        output = call(offline, "run", "later-cpu", "--runtime=host", "--export-cache", tmp_path / "saved", env=env)
        files = [path for path in (tmp_path / "saved").rglob("*") if path.is_file()]
        held = [(path.relative_to(tmp_path / "saved").parts[0], path.read_bytes()) for path in files]
        mirrors = {
            git(each, "show", "refs/pipeline/commits/" + ref.name + ":code")
            for each in tmp_path.glob("saved/mirrors/*")
            for ref in each.glob("refs/pipeline/commits/*")
        }
        found = {f"{part}: {data.decode().strip()}" for part, data in held if part in ("blobs", "ccache", "downloads")}
        return output, found | {f"mirrors: {code}" for code in mirrors if code}

    return export


FETCHED = {"mirrors: open", "downloads: open download"}
MADE = {"blobs: made-by-open", "ccache: made-by-open"}


@pytest.mark.slow
@pytest.mark.parametrize("way", ONE_STEP)
def test_a_private_input_keeps_out_itself_its_step_and_the_steps_after_it(offline, hosts, export, way):
    commit(offline.configure((CONFIG + ONE_STEP[way]).format(**hosts)).root)
    output, held = export()
    assert held == FETCHED | MADE
    assert "not in the exported cache: later-cpu, because it needs closed-cpu" in output


@pytest.mark.slow
@pytest.mark.parametrize("way", ["uncommitted", "submodule", "index", "find-links", "base"])
def test_what_every_step_sees_keeps_them_all_out(offline, hosts, export, monkeypatch, tmp_path, way):
    commit(offline.configure((CONFIG + NEITHER).format(**hosts)).root)
    env = {}
    if way == "uncommitted":
        offline.write({"vendor/sdk.h": ""})
    elif way == "submodule":
        add_submodule(offline.root, hosts["folder"] / "private/closed.git", f"{hosts['private']}/closed.git")
    elif way == "index":
        env["PIP_EXTRA_INDEX_URL"] = hosts["private"].replace("://", f"://{LOGIN}@")
    elif way == "find-links":
        (tmp_path / "Some_Tool-1.0-py3-none-any.whl").touch()
        env["PIP_FIND_LINKS"] = str(tmp_path)
    else:
        monkeypatch.setattr(HostRuntime, "has_public_base", lambda *_: False)
    assert export(env)[1] == (set() if way == "index" else FETCHED)


def test_a_public_project_keeps_all_of_its_cache_from_run_to_run(offline, hosts, export, tmp_path):
    commit(offline.configure((CONFIG + NEITHER).format(**hosts)).root)
    add_submodule(offline.root, hosts["folder"] / "public/open.git", f"{hosts['public']}/open.git")
    everything = FETCHED | {f"{part}: made-by-{n}" for part in ("blobs", "ccache") for n in ("open", "closed", "later")}
    assert export()[1] == everything
    assert "is not empty" in call(offline, "run", "later-cpu", "--export-cache", tmp_path / "saved", expect=2)

    shutil.rmtree(offline.cache)
    (tmp_path / "saved").rename(offline.cache)
    (offline.cache / "ccache/foreign").write_text("from no step of a run that exported")
    output, held = export()
    assert held == everything
    assert re.findall(r"(?m)^(\w+)-cpu +cached", output)[-3:] == ["open", "closed", "later"]
    assert "downloading" not in output


def test_a_cancelled_run_exports_what_it_has_compiled(offline, export, tmp_path):
    stopped = MAKES.format("build").removesuffix("'") + f"; kill -INT {os.getpid()}; sleep 60'"
    commit(offline.configure(f"[steps.build]\n{stopped}").root)
    call(offline, "run", "build-cpu", "--runtime=host", "--export-cache", tmp_path / "saved", expect=130)
    assert (tmp_path / "saved/ccache/build").read_text() == "made-by-build\n"
