"""Source distributions, and wheels that are built from them."""

import io
import random
import tarfile

import pytest

from pipeline.common.errors import WorkFailed
from pipeline.storage import tarball
from pipeline.storage.store import Store
from tests.release.support import FILES, RELEASED, manifest
from tests.support.diffs import diff
from tests.support.projects import commit

SDIST = 'kind = "sdist"'
FROM_SDIST = 'kind = "wheel"', 'kind = "wheel"\nfrom-sdist = "sdist"'


def test_a_wheel_from_the_sdist_shows_that_a_file_is_missing_there(run, demo):
    steps = run(project := demo(edit=FROM_SDIST), "build-t-a")
    assert (steps["sdist"].findings.summary, steps["build"].status) == ("demo-1.0.tar.gz", "passed")
    assert run(project, "build-t-a")["build"].status == "cached"
    file = project.root / "pipeline.toml"
    file.write_text(file.read_text().replace('kind = "sdist"', 'kind = "sdist"\nenv.FORGET = "demo.py"'))
    assert "The project has demo.py, but its sdist lacks it." in run(project, "build-t-a")["build"].reason


def test_a_release_builds_one_wheel_from_its_sdist_and_does_not_ship_that(run, demo):
    run(project := demo(), "publish")
    assert [str(step.id) for step in run.record.steps if "from" in step.name] == ["wheel-from-sdist-t-a"]
    released = manifest(project.out("publish", ""))
    assert sorted(released) == RELEASED
    assert not any(each["built_from"]["from_sdist"] for each in released.values())


@pytest.mark.slow
def test_an_sdist_that_does_not_build_is_not_released(run, demo):
    steps = run(demo(edit=(SDIST, SDIST + '\nenv.FORGET = "demo.py"')), "publish")
    assert "The project has demo.py, but its sdist lacks it." in steps["wheel-from-sdist"].reason
    assert not steps["publish"].succeeded
    unproved = demo(edit=(SDIST, SDIST + '\nenv.FORGET = "demo.py"\ntest-build = false'))
    assert run(unproved, "publish")["publish"].succeeded


@pytest.mark.slow
def test_an_sdist_that_builds_a_smaller_wheel_is_not_released(run, demo):
    backend = (project := demo(edit=(SDIST, SDIST + '\nenv.FORGET = "table.csv"'))).root / "backend.py"
    data = 'files = {\n**{path.name: "" for path in Path().glob("*.csv")},'
    commit(project.root, {"backend.py": backend.read_text().replace("files = {", data), "table.csv": ""})
    assert "lacks table.csv, which that of build-t-a has" in run(project, "publish")["publish"].reason


ARCHIVE = """
import subprocess

def build_sdist(folder, settings):
    info = "--add-virtual-file=demo-1.0/PKG-INFO:Name: demo"
    subprocess.check_call(["git", "archive", "--prefix=demo-1.0/", info, "-o", f"{folder}/demo-1.0.tar.gz", "HEAD"])
    return "demo-1.0.tar.gz"
"""


@pytest.mark.parametrize(
    ("path", "text", "fails"),
    [("demo.py", "edited", True), ("new/file.py", "", True), ("demo.py", None, True), ("notes.txt", "", False)],
)
def test_an_sdist_from_git_fails_if_it_drops_a_change_that_it_would_take_from_a_commit(run, offline, path, text, fails):
    files = FILES | {"backend.py": ARCHIVE, ".gitattributes": "notes.txt export-ignore"}
    commit(offline.configure('[steps.sdist]\nkind = "sdist"\ngit = true', files).root)
    if text is None:
        (offline.root / path).unlink()
    else:
        offline.write({path: text})
    step = run(offline, "sdist")["sdist"]
    assert f"leaves out the uncommitted changes to {path}," in step.reason if fails else step.status == "passed"


def test_an_sdist_from_git_fails_if_it_drops_the_patches_of_a_source(run, offline, tmp_path):
    commit(tmp_path / "up", FILES | {"backend.py": ARCHIVE})
    config = (
        "[sources.up]\nurl = '../up'\npatches = 'p'\n[steps.sdist]\nkind = 'sdist'\nsources = ['up']\nworkdir = 'up'\n"
    )
    offline.configure(config, {"p/1.patch": diff("demo.py", FILES["demo.py"], "ANSWER = 43\n")})
    assert "leaves out the uncommitted changes to demo.py" in run(offline, "sdist")["sdist"].reason
    offline.configure(
        config + "prepare = 'git add -A && git -c user.name=a -c user.email=a@b.invalid commit -m patches'"
    )
    assert run(offline, "sdist")["sdist"].status == "passed"


def packed(members, generator=None):
    """A member is (name, content), or (name, type, target)."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as tar:
        for name, *rest in members:
            info = tarfile.TarInfo(name)
            if generator:
                info.mtime, info.uid, info.mode = generator.random() * 1e9, generator.randrange(9), 0o600
                info.mode |= generator.choice([0, 0o44, 0o66])
            if rest[1:]:
                info.type, info.linkname = rest
            else:
                info.size = len(rest[0])
            tar.addfile(info, None if rest[1:] else io.BytesIO(rest[0]))
    file.seek(0)
    return file


def test_the_same_files_give_the_same_bytes(tmp_path):
    members = [("a-1/PKG-INFO", b"info"), ("a-1/src/é.c", b"code"), ("a-1/link", tarfile.SYMTYPE, "src/é.c")]
    generator, store, digests = random.Random(0), Store(tmp_path / "store"), set()
    for _ in range(10):
        shuffled = [*generator.sample(members, 3), ("a-1/hard", tarfile.LNKTYPE, "a-1/PKG-INFO")]
        tarball.normalize(packed(shuffled, generator), file := tmp_path / "a-1.tar.gz")
        digests.add(store.add_file(file))
        file.unlink()
    (digest,) = digests
    files = tarball.files(store, "a-1.tar.gz", digest)
    found = {path: store.read(entry.value) if entry.is_file else entry.value for path, entry in files.items()}
    assert found == {"PKG-INFO": b"info", "hard": b"info", "src/é.c": b"code", "link": "src/é.c"}


@pytest.mark.parametrize(
    ("member", "message"),
    [
        (("a-1/../x", b""), "not inside its folder"),
        (("a-1/x", tarfile.SYMTYPE, "../../y"), "leads out"),
        (("a-1/x", b""), "no PKG-INFO"),
    ],
)
def test_a_broken_sdist_fails_its_step(tmp_path, member, message):
    with pytest.raises(WorkFailed, match=message):
        tarball.normalize(packed([member]), tmp_path / "a-1.tar.gz")
