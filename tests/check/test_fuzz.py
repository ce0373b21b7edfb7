"""Whatever the bytes, the answer is a result or a refusal: no other exception, and no endless loop."""

import contextlib
import gzip
import random
import zipfile

import pytest

from pipeline.common.errors import ConfigError
from pipeline.steps.check import formats, static
from pipeline.steps.check.formats import device_code
from pipeline.steps.check.formats.base import Malformed, Span
from pipeline.steps.check.formats.demangle import demangle
from pipeline.steps.check.packages import open_package, zip_members
from pipeline.steps.check.settings import CheckStep
from pipeline.steps.check.static.subject import Subject
from tests.check.artifacts import MACHINE, fat_binary, offload_bundle, tar_bytes, wheel, without_sections

EDGES = [b"\0" * 4, b"\xff" * 4, b"\xff" * 8, b"\xff\xff\xff\x7f", b"\x01\0\0\0", b"\0\x10\0\0"]


def mutants(data, count, seed):
    """Damage goes where the content is, and not into the padding between segments."""
    rng = random.Random(seed)
    places = [index for index in range(0, len(data), 2) if any(data[index : index + 8])]
    for _ in range(count):
        mutant = bytearray(data)
        for _ in range(rng.randint(1, 4)):
            place = rng.choice(places[:200] if rng.random() < 0.3 else places)
            patch = rng.choice(EDGES) if rng.random() < 0.5 else rng.randbytes(rng.randint(1, 2))
            mutant[place : place + len(patch)] = patch
        yield bytes(mutant[: rng.randrange(len(data))] if rng.random() < 0.1 else mutant)


def exercise(file, scratch):
    package = open_package(file, scratch)
    settings = CheckStep(platform_tag=f"manylinux_2_17_{MACHINE}" if package.system == "linux" else "macosx_11_0_arm64")
    return static.run(Subject(package, settings), static.names(settings))


@pytest.fixture
def elf_seed(compiler):
    source = '#include <stdio.h>\nint say(void) { return puts("x"); }'
    return compiler.library("libseed.so", source, flags=["-Wl,-rpath,$ORIGIN"]).read_bytes()


@pytest.fixture
def mach_o_seed(universal_wheel):
    with zipfile.ZipFile(universal_wheel) as opened:
        return opened.read("markupsafe/_speedups.cpython-311-darwin.so")


@pytest.fixture
def program_seed(compiler):
    """Without section headers, so that the symbols are counted by the hash table. It has a note on the processor."""
    data = compiler.program("tool", flags=["-Wl,--hash-style=gnu,-E,-z,x86-64-v2"]).read_bytes()
    return without_sections(data)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "name", "count"),
    [("elf_seed", "lib.so", 1000), ("mach_o_seed", "lib.so", 1000), ("program_seed", "tool", 400)],
)
def test_damaged_binaries(request, tmp_path, seed, name, count):
    file, verdicts = tmp_path / name, set()
    for mutant in mutants(request.getfixturevalue(seed), count, seed):
        mutant = mutant if name == "lib.so" else b"\x7fELF" + mutant[4:]
        file.write_bytes(mutant)
        verdicts.add(exercise(file, tmp_path)[0].status)
        formats.is_shared_object(mutant[:4096])
        formats.is_program(mutant[:4096])
        with contextlib.suppress(Malformed):
            library = formats.read("lib.so", file)
            list(library.symbols())
            formats.imports(library)
            formats.exports(library)
    assert verdicts == {"passed", "failed"}


def test_no_truncation_goes_unnoticed(elf_seed, mach_o_seed, tmp_path):
    file, rng = tmp_path / "lib.so", random.Random(0)
    for data in (elf_seed, mach_o_seed):
        for size in (len(data) - 1, *rng.sample(range(len(data)), 100)):
            file.write_bytes(data[:size])
            with pytest.raises(Malformed):
                formats.read("lib.so", file)


@pytest.mark.parametrize(
    ("reader", "data"),
    [
        (device_code.fat_binaries, fat_binary([80, 90], [90]) * 2),
        (device_code.offload_bundles, offload_bundle(21, 22) * 2),
    ],
    ids=["cuda", "musa"],
)
def test_damaged_device_code(reader, data):
    refused = 0
    for mutant in mutants(data, 3000, 1):
        try:
            list(reader(mutant, Span(0, len(mutant)), "lib.so"))
        except Malformed:
            refused += 1
    assert 0 < refused < 3000


@pytest.mark.parametrize("name", ["demo-1.0-py3-none-any.whl", "a.tar", "a.tar.gz"])
def test_damaged_archives(tmp_path, name):
    files = {"lib/libdemo.so": "x", "lib/" + "long" * 40: "y"}
    data = wheel(tmp_path, files).read_bytes()
    if "tar" in name:
        data = tar_bytes(files, {"lib/link.so": "libdemo.so"})
        data = gzip.compress(data, mtime=0) if name.endswith(".gz") else data
    file, refused = tmp_path / name, 0
    for index, mutant in enumerate(mutants(data, 300, name)):
        file.write_bytes(mutant)
        try:
            exercise(file, tmp_path / "scratch" / str(index))
        except ConfigError:
            refused += 1
    assert refused > 100
    assert {path.name for path in tmp_path.iterdir() if path.suffix != ".whl"} <= {name, "scratch"}


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_zip_member_is_read_as_zipfile_reads_it(tmp_path, method):
    rng, file = random.Random(method), tmp_path / "a.zip"
    sizes = [0, 1, (1 << 20) - 1, 1 << 20, (1 << 20) + 1, 3 << 20]
    contents = [*map(bytes, sizes), *map(rng.randbytes, sizes), rng.randbytes(1000) * 2500]
    with zipfile.ZipFile(file, "w", method, compresslevel=1) as archive:
        for index, content in enumerate(contents):
            archive.writestr(f"\u00e9{index}", content)
    with open(file, "rb") as opened:
        for entry, content in zip(zipfile.ZipFile(opened).infolist(), contents, strict=True):
            pieces = list(zip_members.chunks(opened.fileno(), entry))
            assert b"".join(pieces) == content
            assert max(map(len, pieces), default=0) <= 1 << 20
            entry.file_size -= 1
            with pytest.raises(zipfile.BadZipFile):
                list(zip_members.chunks(opened.fileno(), entry))


def test_many_names_come_back_from_the_demangler_in_order():
    names = [f"f{number:05}" for number in range(5001)]
    assert demangle([f"_Z6{name}v".encode() for name in names]) == [f"{name}()" for name in names]


def test_odd_names_come_back_from_the_demangler_in_order():
    names = [b"_ZN4demo1fEv", b"plain", b"_Z", b"_Z\xff\n", b"_Z" + b"P" * 50_000, b"_Z1gi"]
    assert demangle(names) == ["demo::f()", "plain", "_Z", "_Z\ufffd\n", names[4].decode(), "g(int)"]


@pytest.mark.slow
def test_a_name_that_doubles_with_each_part_is_refused():
    parts = (f"S_IS{digit}_S{digit}_E" for digit in "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ")
    with pytest.raises(Malformed):
        demangle([f"_Z1f1AIiiE{''.join(parts)}".encode()])
