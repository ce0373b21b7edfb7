"""Source distributions, and wheels that are built from them."""

import io
import random
import tarfile

import pytest

from pipeline.common.errors import WorkFailed
from pipeline.storage import tarball
from pipeline.storage.store import Store

FROM_SDIST = 'kind = "wheel"', 'kind = "wheel"\nfrom-sdist = "sdist"'


def test_a_wheel_from_the_sdist_shows_that_a_file_is_missing_there(run, demo):
    steps = run(project := demo(edit=FROM_SDIST), "build-t-a")
    assert (steps["sdist"].findings.summary, steps["build"].status) == ("demo-1.0.tar.gz", "passed")
    assert run(project, "build-t-a")["build"].status == "cached"
    file = project.root / "pipeline.toml"
    file.write_text(file.read_text().replace('kind = "sdist"', 'kind = "sdist"\nenv.FORGET = "demo.py"'))
    assert "The project has demo.py, but its sdist lacks it." in run(project, "build-t-a")["build"].reason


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
