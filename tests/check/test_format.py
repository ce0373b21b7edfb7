import struct
import subprocess
import zipfile

import pytest

from pipeline.steps.check import formats
from pipeline.steps.check.formats import elf
from tests.check.artifacts import MACHINE, PYTHON, SUFFIX, cxx, folder, unzip, wheel


def for_other_machine(library):
    data = library.read_bytes()
    return data[:18] + struct.pack("<H", 22) + data[20:]


def without_section_headers(library):
    data = bytearray(library.read_bytes())
    data[40:48], data[60:64] = bytes(8), bytes(4)
    return bytes(data)


def test_every_shared_object_is_found_whatever_its_name(compiler, only, tmp_path):
    library = compiler.library("libplain.so")
    names = [f"demo/_core{SUFFIX}", "demo/libplain.so.1.2", "demo/plugin.node"]
    others = {"demo/libc.so": "GROUP ( libc.so.6 )", "demo/notes.sox": "text"}
    result = only("format", wheel(tmp_path, dict.fromkeys(names, library) | others))
    assert (result.status, result.facts["libraries"]) == ("passed", names)


@pytest.mark.parametrize(
    ("damage", "why"),
    [
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:30], "truncated"),
        (lambda data: b"", "empty"),
        (lambda data: b"version https://git-lfs", "neither ELF nor Mach-O"),
    ],
)
def test_a_damaged_library_is_named_and_nothing_passes_without_it(compiler, check, tmp_path, damage, why):
    library = compiler.library("libplain.so")
    artifact = wheel(tmp_path, {"demo/libgood.so": library, "demo/libbad.so.2": damage(library.read_bytes())})
    report = check("--static", artifact)
    assert (report.code, report.named("failed"), report.named("passed")) == (1, {"format"}, set())
    assert report["format"].detail.startswith("demo/libbad.so.2: ")
    assert why in report["format"].detail
    assert check("--only", "rpath", artifact)["rpath"].status == "failed"


def test_the_machine_must_be_the_tags_or_that_of_the_others(compiler, only, tmp_path):
    library = compiler.library("libplain.so")
    files = {"a/liba.so": library, "a/libb.so": library, "a/libodd.so": for_other_machine(library)}
    for artifact in (wheel(tmp_path, files), folder(tmp_path / "tree", files)):
        result = only("format", artifact)
        assert [fault.partition(",")[0] for fault in result.facts["faults"]] == ["a/libodd.so: it is ELF for s390x"]


@pytest.mark.parametrize(
    ("tag", "flags", "why"),
    [
        (f"cp38-cp38-linux_{MACHINE}", [], "the package is for 3.8"),
        (f"cp38-abi3-linux_{MACHINE}", [], "tagged for other versions too"),
        ("py3-none-any", [], "tagged any"),
        (f"cp{PYTHON}-cp{PYTHON}-macosx_11_0_arm64", [], "tagged macosx_11_0_arm64"),
        (f"cp{PYTHON}-cp{PYTHON}-linux_{MACHINE}", ["--python", "3.9"], "not 3.9"),
    ],
)
def test_a_module_for_another_python_or_system_fails(compiler, only, tmp_path, tag, flags, why):
    result = only("format", wheel(tmp_path, {f"_core{SUFFIX}": compiler.library("libplain.so")}, tag=tag), *flags)
    assert result.status == "failed"
    assert why in result.detail


@pytest.mark.parametrize(("platform", "status"), [("manylinux_2_28", "failed"), ("musllinux_1_2", "passed")])
def test_a_module_named_for_musl_needs_a_musllinux_tag(compiler, only, tmp_path, platform, status):
    files = {f"_core.cpython-311-{MACHINE}-linux-musl.so": compiler.library("libplain.so")}
    assert only("format", wheel(tmp_path, files, tag=f"cp311-cp311-{platform}_{MACHINE}")).status == status


def test_an_object_file_is_no_library(compiler, only, tmp_path):
    assert "not a shared library" in only("format", folder(tmp_path, {"liba.so": compiler.object("int a;")})).detail


def test_a_dangling_link_fails(compiler, only, tmp_path):
    folder(tmp_path, {"liba.so.1": compiler.library("libplain.so")})
    (tmp_path / "liba.so").symlink_to("liba.so.1")
    assert only("format", tmp_path).status == "passed"
    (tmp_path / "libb.so").symlink_to("libb.so.1")
    assert "libb.so: it is a link to libb.so.1" in only("format", tmp_path).detail


def test_mach_o_is_judged_on_any_host(macos_wheel, universal_wheel, only, tmp_path):
    assert only("format", macos_wheel).facts["machines"] == ["arm64"]
    assert only("format", universal_wheel).facts["machines"] == ["arm64", "x86_64"]
    assert (
        "tagged macosx_11_0_universal2" in only("format", macos_wheel, "--platform-tag=macosx_11_0_universal2").detail
    )
    with zipfile.ZipFile(universal_wheel) as opened:
        module = opened.read("markupsafe/_speedups.cpython-311-darwin.so")
    assert "truncated" in only("format", folder(tmp_path, {"libcut.dylib": module[:-100]})).detail


def test_the_mach_o_reader_agrees_with_macholib(macos_wheel, tmp_path):
    from macholib.MachO import MachO

    files = list(unzip(macos_wheel, tmp_path).glob("PIL/**/*.dylib"))
    assert len(files) > 10
    for file in files:
        expected = [name for _, _, name in MachO(str(file)).headers[0].walkRelocatables()]
        assert formats.read(file.name, file).needed == expected


@pytest.mark.parametrize("headers", [True, False])
def test_the_elf_reader_agrees_with_nm(compiler, tmp_path, headers):
    original = compiler.library("libdemo.so", cxx("demo"))
    listed = subprocess.check_output(["nm", "--dynamic", "--undefined-only", original], text=True)
    file = original if headers else folder(tmp_path, {"lib.so": without_section_headers(original)}) / "lib.so"
    library = formats.read("lib.so", file)
    found = {"@".join(filter(None, (symbol.name, symbol.version))) for symbol in elf.imports(library)}
    assert found == {line.split()[-1] for line in listed.splitlines()}
    assert (library.soname, "libstdc++.so.6" in library.needed) == ("libdemo.so", True)
