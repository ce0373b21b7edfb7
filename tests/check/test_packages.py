import json
import struct
import tarfile
import zipfile

import pytest

from pipeline.steps.check.packages import archives
from tests.check.artifacts import CALLER_C, MACHINE, folder, tar_bytes, wheel, zip_file

zstd = archives._codec("zstd")
SUBDIR = "linux-64" if MACHINE == "x86_64" else f"linux-{MACHINE}"


def written(path, data):
    path.write_bytes(data)
    return path


def conda(path, files, links=None, depends=()):
    index = {"info/index.json": json.dumps({"name": "demo", "subdir": SUBDIR, "depends": list(depends)})}
    if path.suffix == ".bz2":
        return written(path, tar_bytes(index | files, links, "bz2"))
    parts = {"info-demo.tar.zst": tar_bytes(index), "pkg-demo.tar.zst": tar_bytes(files, links)}
    return zip_file(path, {name: zstd.compress(data) for name, data in parts.items()})


@pytest.fixture
def files(compiler):
    helper = compiler.library("libhelper.so.2")
    user = compiler.library("libuser.so", CALLER_C, helper, flags=["-Wl,-rpath,$ORIGIN"])
    return {"lib/libuser.so": user, "lib/libhelper.so.2.1": helper}


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.tar.xz", "a.tar.zst", "a.tar.bz2", "a.conda", "a b é.zip"])
def test_every_kind_of_archive_is_read_with_its_links(files, check, tmp_path, name):
    path, links = tmp_path / name, {"lib/libhelper.so.2": "libhelper.so.2.1"}
    if path.suffix in (".bz2", ".conda"):
        conda(path, files, links)
    elif path.suffix == ".zip":
        with zipfile.ZipFile(zip_file(path, files), "a") as archive:
            entry = zipfile.ZipInfo("lib/libhelper.so.2")
            entry.external_attr = 0o120777 << 16
            archive.writestr(entry, "libhelper.so.2.1")
    else:
        data = tar_bytes(files, links, {".gz": "gz", ".xz": "xz"}.get(path.suffix, ""))
        path.write_bytes(zstd.compress(data) if path.suffix == ".zst" else data)
    report = check("--static", path)
    assert (report.code, report.named("passed")) == (0, {"format", "dependencies", "rpath"})
    assert report["dependencies"].facts["needs"]["lib/libuser.so"]["libhelper.so.2"] == "package lib/libhelper.so.2.1"


def test_a_conda_package_declares_its_dependencies(files, check, tmp_path):
    user = {"lib/libuser.so": files["lib/libuser.so"]}
    assert check("--static", conda(tmp_path / "a.conda", user)).named("failed") == {"dependencies"}
    report = check(conda(tmp_path / "b.conda", user, depends=["libhelper >=2.1,<3"]))
    assert report.code == 0
    assert "only conda can install libhelper" in report["imports"].detail
    assert report["dependencies"].status == "passed"
    assert check(conda(tmp_path / "c.conda", user, depends=["tools"]))["dependencies"].status == "skipped"


@pytest.mark.parametrize(
    ("members", "links"),
    [
        ({"../escaped.so": "x"}, {}),
        ({"/escaped.so": "x"}, {}),
        ({}, {"out": "../.."}),
        ({}, {"out": "/etc"}),
        ({}, {"here": ".", "out": "here/.."}),
        ({"here/escaped.so": "x"}, {"here": "."}),
        ({}, {"a": "b", "b": "a"}),
    ],
)
def test_an_archive_that_escapes_is_refused(check, tmp_path, members, links):
    made = [written(tmp_path / "a.tar", tar_bytes(members, links))]
    made += [] if links else [zip_file(tmp_path / "a.zip", members)]
    for archive in made:
        report = check("--static", archive)
        assert (report.code, "is refused" in report.error, "escape" in report.error) == (2, True, True)


def test_an_archive_past_the_size_limit_is_refused_by_its_headers(check, tmp_path):
    entry = tarfile.TarInfo("libhuge.so")
    entry.size = 33 << 30
    data = bytearray(zip_file(tmp_path / "a.zip", {f"lib{n}.so": "x" for n in range(9)}).read_bytes())
    for start in (i for i in range(len(data)) if data[i : i + 4] == b"PK\x01\x02"):
        struct.pack_into("<I", data, start + 24, 0xFFFFFFF0)
    for archive in (written(tmp_path / "a.tar", entry.tobuf(tarfile.GNU_FORMAT)), written(tmp_path / "a.zip", data)):
        report = check("--static", archive)
        assert (report.code, "size limit of 32 GiB" in report.error) == (2, True)


def test_a_truncated_or_corrupt_archive_is_refused(files, check, tmp_path):
    whole = wheel(tmp_path, {"demo.py": "x = 1\n" * 50} | files).read_bytes()
    packed, plain = tar_bytes(files, compression="gz"), tar_bytes({"a": "x", "b": "y"})
    damaged = {
        "cut.whl": whole[:-30],
        "flipped.whl": whole[:40] + bytes([whole[40] ^ 0xFF]) + whole[41:],
        "cut.tar.gz": packed[:-6],
        "checksum.tar.gz": packed[:-8] + bytes(4) + packed[-4:],
        "between-members.tar": plain[:1024],
        "header.tar": plain[:1024] + b"X" + plain[1025:],
    }
    for name, data in damaged.items():
        report = check("--static", written(tmp_path / name, data))
        assert (report.code, f"{name} is truncated or corrupt" in report.error) == (2, True)


@pytest.mark.parametrize(
    ("name", "data", "why"),
    [("a.whl", b"", "it is empty"), ("a.whl", b"<html>", "<html>"), ("missing.whl", None, "No such file")],
)
def test_what_is_no_artifact_is_refused(check, tmp_path, name, data, why):
    report = check(tmp_path / name if data is None else written(tmp_path / name, data))
    assert (report.code, why in report.error) == (2, True)


def test_a_run_in_which_everything_skips_fails(check, tmp_path):
    report = check(folder(tmp_path, {"README": "nothing native"}))
    assert (report.code, report.named("skipped")) == (1, set(report.checks))


def test_the_size_budget_and_required_files(files, only, tmp_path):
    artifact = wheel(tmp_path, files)
    size = artifact.stat().st_size
    assert only("size", artifact).status == "skipped"
    assert only("size", artifact, "--max-size", size, "--max-unpacked-size", "1 MB").status == "passed"
    assert "over the budget" in only("size", artifact, "--max-size", size - 1).detail
    assert "lib/libuser.so has" in only("size", artifact, "--max-unpacked-size", "10k").detail
    assert only("files", artifact, "--require-file", "lib/*.so").status == "passed"
    assert only("files", artifact, "--require-file", "**/*.h").detail == "no file matches **/*.h"


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        (["--only", "rpth"], "Did you mean 'rpath'"),
        (["--static", "--only", "imports"], "run-time check"),
        (["--archs", "ampere"], "not a CUDA architecture"),
        (["--import", "a-b"], "not the name of a Python module"),
        (["--script", "absent.py"], "absent.py is not a file"),
        (["--timeout", "0"], "check-timeout"),
    ],
)
def test_wrong_arguments_exit_2(check, tmp_path, flags, why):
    report = check(tmp_path, *flags)
    assert (report.code, why in report.error) == (2, True)


def test_a_check_that_is_turned_off_is_listed_as_skipped(files, check, tmp_path):
    report = check("--static", "--skip", "dependencies", wheel(tmp_path, files))
    assert (report.code, report["dependencies"].status) == (0, "skipped")
