"""`pipeline update` beside `git rebase`, with a project's releases as the upstream's commits."""

import difflib
import os
import random
import shutil
import subprocess
from collections import Counter
from itertools import pairwise

import pytest

from tests.support.inprocess import call
from tests.support.projects import GIT_IDENTITY, commit, git, write
from tests.support.sdists import unpack_sdist

CLICK = ("8.0.3", "8.0.4", "8.1.0", "8.1.3", "8.1.4", "8.1.7")
CONFIG = """
[sources.up]
url = "../up"
pin-file = "pin"
patches = "patches"
[steps.test]
run = '''
cp -r $PIPELINE_SOURCE_UP/src $PIPELINE_OUT
cd $PIPELINE_SOURCE_UP/src
python -B -c "import click; assert click.unstyle(click.style('x', bold=True)) == 'x'"
'''
"""
REGRESSION = "\n\ndef unstyle(text):\n    return text.upper()\n"


def real_releases(folder):
    folder.mkdir()
    for version in CLICK:
        unpack_sdist("click", version, folder / version)
    return [folder / version for version in CLICK]


def small_releases(folder):
    rng, lines = random.Random(1), [f"value{number} = {number}\n" for number in range(120)]
    for release in range(3):
        files = {
            "__init__.py": "def style(text, bold):\n    return text\n\n\nunstyle = str\n",
            "core.py": "".join(lines),
        }
        write(folder / str(release) / "src/click", files)
        for number in rng.sample(range(0, 120, 10), 4):
            lines[number] = f"value{number} = 'release {release + 1}'\n"
    return sorted(folder.iterdir())


def make_upstream(up, releases, planted=lambda: None):
    """A commit for each release. After the second, `planted` makes a change, which the later ones keep."""
    commits = []
    for number, release in enumerate(releases):
        for child in set(up.glob("*")) - {up / ".git"}:
            shutil.rmtree(child) if child.is_dir() else child.unlink()
        shutil.copytree(release, up, dirs_exist_ok=True, copy_function=shutil.copy)
        if number > 1:
            planted()
        commits.append(commit(up, message=f"Release {release.name}"))
        if number == 1 and planted():
            commits.append(commit(up, message="The planted change"))
    return commits


def make_series(vendor, releases, count):
    """A commit for each patch. Most add a line two lines above one that a release changes, where `git apply` fails."""
    rng, places = random.Random(2), []
    for file in sorted((vendor / "src/click").glob("*.py")):
        old, new = (each / "src/click" / file.name for each in (releases[0], releases[-1]))
        lines = old.read_text().splitlines(True)
        matcher = difflib.SequenceMatcher(None, lines, new.read_text().splitlines(True) if new.exists() else [])
        places += [(file, lines, start) for kind, start, *_ in matcher.get_opcodes() if kind == "replace" and start > 2]
    commit(vendor, {"src/click/vendor.py": "NAME = 'ours'\n"}, "Add a module")
    added = {}
    for number, (file, lines, start) in enumerate(rng.sample(places, count - 1)):
        at = start if number % 10 == 1 else rng.randrange(len(lines)) if number % 10 == 2 else start - 2
        added[file, at] = added.get((file, at), "") + f"# Vendor change {number}\n"
        file.write_text("".join(added.get((file, index), "") + line for index, line in enumerate(lines)))
        commit(vendor, message=f"Change {number}")


def rebase(vendor, old, new):
    """Returns the subjects of the commits that conflict, which are left out."""
    left_out, command = [], ["--onto", new, old]
    while subprocess.run(
        ["git", "rebase", *command], cwd=vendor, env=os.environ | GIT_IDENTITY, capture_output=True
    ).returncode:
        left_out.append(git(vendor, "log", "-1", "--format=%s", "REBASE_HEAD"))
        command = ["--skip"]
    return left_out


def update(project, to, expect=0):
    return call(project, "update", "up", "--to", to, "--runtime=host", expect=expect).splitlines()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fetch", "count"),
    [(small_releases, 5), pytest.param(real_releases, 40, marks=pytest.mark.long)],
    ids=["small", "click"],
)
def test_the_trees_are_those_of_git_rebase_and_planted_commits_are_named(offline, tmp_path, fetch, count):
    releases, up, vendor = fetch(tmp_path / "releases"), tmp_path / "up", tmp_path / "vendor"
    commits, checkout, seen = make_upstream(up, releases), offline.root / ".pipeline/edit/up", Counter()
    git(tmp_path, "clone", up, vendor)
    git(vendor, "reset", "--hard", commits[0])
    make_series(vendor, releases, count)
    git(vendor, "format-patch", "-o", offline.root / "patches", commits[0])
    first = commit(offline.configure(CONFIG).root, {"pin": commits[0]})

    for old, new in pairwise(commits):
        for subject in rebase(vendor, old, new):
            assert (lines := update(offline, new, expect=1))[-1] == new, lines
            assert git(checkout, "log", "-1", "--format=%s", "REBASE_HEAD") == subject
            git(checkout, "checkout", "--ours", ".")
            git(checkout, "add", "--all")
            seen["conflicts"] += 1
        seen["merged"] += sum(line.startswith("merged ") for line in update(offline, new))
        git(up, "read-tree", new)  # Plain git applies the rewritten patches.
        for patch in sorted((offline.root / "patches").glob("*.patch")):
            git(up, "apply", "--cached", patch)
        assert git(up, "write-tree") == git(vendor, "rev-parse", "HEAD^{tree}")
        assert subprocess.run(["diff", "-r", vendor / "src", offline.out("test") / "src"]).returncode == 0
    left = [file.name for file in (offline.root / "patches").glob("*.patch")]
    print(f"{len(commits) - 1} releases, {count} patches, {len(left)} left, {dict(seen)}")
    assert min(seen["merged"], seen["conflicts"]) > 0
    assert len(left) >= count * 3 // 4

    def regression():
        with (up / "src/click/__init__.py").open("a") as file:
            return file.write(REGRESSION)

    def conflict():
        return (up / "src/click/vendor.py").write_text("NAME = 'theirs'\n")

    for planted, said in ((regression, "to replay: "), (conflict, "patches/0001-Add-a-module.patch conflicts: ")):
        shutil.rmtree(up)
        commits = make_upstream(up, releases, planted)
        git(offline.root, "checkout", first, "--", *(f"patches/{name}" for name in left))
        lines = update(offline.write({"pin": commits[0]}), commits[-1], expect=1)
        assert lines[-1] == commits[2], lines
        assert any(line.startswith(said) for line in lines)
