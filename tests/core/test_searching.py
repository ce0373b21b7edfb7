"""Finding bytes inside files that other tools have packed."""

import bz2
import gzip
import io
import lzma
import random
import subprocess
import tarfile
import zipfile
import zlib

import pytest

from pipeline.common.compression import zstd
from pipeline.storage import searching
from tests.support.projects import commit, git

MARK = b"mk7Tq2Mx9Rb4Kd6Zp3Wn8Hc5"


def zipped(method):
    def pack(data):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
            archive.writestr("before", "text " * 50)
            archive.writestr("inner", data)
        return buffer.getvalue()

    return pack


def tarred(data):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        (member := tarfile.TarInfo("inner")).size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


PACKERS = [
    *map(zipped, (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)),
    *(tarred, gzip.compress, bz2.compress, lzma.compress, zlib.compress, zstd.compress),
    lambda data: b"\x7fELF\x1f\x8b\x08 no stream PK\x03\x04" + gzip.compress(b"first") + gzip.compress(data) + b"BZh",
]


@pytest.mark.parametrize("seed", range(40))
def test_it_is_found_in_any_nesting_of_archives_and_only_if_it_is_there(seed, tmp_path, monkeypatch):
    chance = random.Random(seed)
    monkeypatch.setattr(searching, "_IN_MEMORY", chance.choice([100, 1 << 20]))
    packers = [PACKERS[seed % len(PACKERS)], *chance.choices(PACKERS, k=chance.randint(0, 3))]
    filler = bytes(chance.choices(b"abcdefgh \n", k=chance.randint(500, 40_000)))
    for planted in (MARK, MARK[:-1]):
        data = filler + planted + filler[::-1]
        for pack in packers:
            data = pack(data)
        (tmp_path / "file").write_bytes(data)
        assert searching.holds_any(tmp_path / "file", [MARK]) == (planted == MARK)


def test_an_archive_that_is_cut_off_is_searched_as_far_as_it_goes(tmp_path):
    (tmp_path / "file").write_bytes(tarred(b"a" * 999 + MARK + random.Random(0).randbytes(9999).hex().encode())[:-2000])
    assert searching.holds_any(tmp_path / "file", [MARK])


def test_what_is_nested_too_deeply_to_search_counts_as_a_find(tmp_path):
    data = b"nothing"
    for _ in range(20):
        data = gzip.compress(data)
    (tmp_path / "file").write_bytes(data)
    assert searching.holds_any(tmp_path / "file", [MARK])


def test_a_git_pack_and_compressed_debug_information(tmp_path):
    commit(tmp_path, {"unit.c": b"int f(void) { return 0; }\n" + b"/* filler */\n" * 99 + b"#define T " + MARK})
    git(tmp_path, "repack", "-ad")
    subprocess.run(["gcc", "-c", "-g3", "-gz", "unit.c"], cwd=tmp_path, check=True)
    for file in (next(tmp_path.glob(".git/objects/pack/*.pack")), tmp_path / "unit.o"):
        assert MARK not in file.read_bytes()
        assert searching.holds_any(file, [MARK])
