import re
import struct
import subprocess
import sys
import zlib

import pytest

from pipeline.common.compression import zstd
from tests.check.artifacts import fat_binary, folder, offload_bundle, unzip

KERNEL = "__global__ void {0}(int *p) {{ *p = 1; }} void run_{0}(int *p) {{ {0}<<<1, 1>>>(p); }}"


@pytest.fixture
def cuda_library(compiler):
    return lambda *units: compiler.with_section("libkernels.so", ".nv_fatbin", b"".join(units))


def test_what_is_asked_for_must_be_there(cuda_library, only):
    library = cuda_library(fat_binary(sass=[80, 90], ptx=[90]))
    result = only("gpu-archs", library, "--archs", "sm_80, 9.0+PTX")
    assert (result.status, result.facts["sass"], result.facts["ptx"]) == ("passed", ["80", "90"], ["90"])
    assert result.facts["runs_on"] == ["80", "86", "89", "90", "100", "103", "110", "120", "121"]
    assert "A100" in result.detail
    assert only("gpu-archs", library, "--archs", "75").detail.startswith("no machine code for 75 in libkernels.so")
    assert only("gpu-archs", library, "--archs", "80+PTX").detail.startswith("no PTX for 80")


def test_an_architecture_of_only_some_kernels_is_flagged(cuda_library, only):
    library = cuda_library(fat_binary(sass=[80, 86, 90]), bytes(8), fat_binary(sass=[80]))
    listed = only("gpu-archs", library, "--archs", "80,86")
    assert (listed.status, listed.facts["partial"], listed.facts["runs_partly_on"]) == (
        "passed",
        {"86": 1, "90": 1},
        ["90"],
    )
    assert "only some kernels have 90" in only("gpu-archs", library, "--archs", "80,90").detail
    assert only("gpu-archs", library, "--archs", "80,90", "--partial-archs", "90").status == "passed"


def test_kernels_that_are_tuned_for_other_gpus_are_not_missed(cuda_library, only):
    """The first is shaped like cuSPARSE, and the second like a library with extra kernels for the H100."""
    for units in ([[75, 80, 90], [75], [80], [90]], [[75, 80, 90], ["90a"]]):
        result = only("gpu-archs", cuda_library(*map(fat_binary, units)), "--archs", "75,80,90")
        assert (result.status, result.facts["runs_on"]) == ("passed", ["75", "80", "86", "89", "90"])
    assert only("gpu-archs", cuda_library(fat_binary([80]), fat_binary([90])), "--archs", "80").status == "failed"


def test_code_for_90a_serves_90(cuda_library, only):
    assert only("gpu-archs", cuda_library(fat_binary([80, "90a"])), "--archs", "90").status == "passed"


def test_one_library_for_each_toolkit_needs_one_that_fits(cuda_library, only, tmp_path):
    old, new = cuda_library(fat_binary([80])), cuda_library(fat_binary([80, 120]))
    variants = folder(tmp_path / "variants", {"libk_cuda118.so": old, "libk_cuda128.so": new})
    assert only("gpu-archs", variants, "--archs", "120").status == "passed"
    parts = folder(tmp_path / "parts", {"libadd.so": old, "libmul.so": new})
    assert only("gpu-archs", parts, "--archs", "120").detail.startswith("libadd.so: none of its kernels can run on 120")


def test_no_device_code_is_a_skip_unless_some_is_wanted(compiler, only):
    library = compiler.library("libplain.so")
    assert only("gpu-archs", library).status == "skipped"
    assert only("gpu-archs", library, "--archs", "80").status == "failed"


def test_corrupt_device_code_fails(cuda_library, only):
    assert "CUDA code is corrupt" in only("gpu-archs", cuda_library(fat_binary(sass=[80])[:-4])).detail


def compressed(bundle, version, method):
    """As `--offload-compress` writes it."""
    packed, sizes = (zlib, zstd)[method].compress(bundle), struct.Struct({2: "<II8x", 3: "<QQ8x"}[version])
    return (
        b"CCOB" + struct.pack("<HH", version, method) + sizes.pack(8 + sizes.size + len(packed), len(bundle)) + packed
    )


def test_hip_code_is_read_with_its_features_and_generic_targets(compiler, only):
    bundle = offload_bundle("gfx90a:xnack-", "gfx11-generic")
    units = [bundle, compressed(bundle, 2, 0), compressed(bundle, 3, 1)]
    library = compiler.with_section("libkernels.so", ".hip_fatbin", bytes(3).join(units))
    result = only("gpu-archs", library, "--archs", "gfx90a,gfx90a:sramecc+:xnack-,gfx1101")
    assert (result.status, result.facts["hip"]) == ("passed", ["gfx90a:xnack-", "gfx11-generic"])
    assert result.facts["source_files"] == 3
    for absent in ("gfx90a:xnack+", "gfx908", "gfx90f", "gfx1030", "90a"):
        assert only("gpu-archs", library, "--archs", absent).detail.startswith(f"no machine code for {absent} in")
    partly = compiler.with_section(
        "libpart.so", ".hip_fatbin", offload_bundle("gfx90a", "gfx942") + offload_bundle("gfx90a")
    )
    assert "only some kernels have gfx942" in only("gpu-archs", partly, "--archs", "gfx942").detail
    cut = compiler.with_section("libcut.so", ".hip_fatbin", units[2][:-2])
    assert "corrupt" in only("gpu-archs", cut).detail


def test_musa_bundles_are_read_and_marked_as_unconfirmed(compiler, only):
    library = compiler.with_section(
        "libkernels.so", ".mt_fatbin", offload_bundle(21, 22) + bytes(5) + offload_bundle(22)
    )
    result = only("gpu-archs", library, "--archs", "mp_22")
    assert (result.status, result.facts["musa"], result.facts["runs_on"]) == ("passed", ["21", "22"], ["22"])
    assert "unconfirmed" in result.detail
    assert only("gpu-archs", library, "--archs", "21").status == "failed"


@pytest.fixture(scope="module")
def toolkit(tmp_path_factory):
    root = tmp_path_factory.mktemp("toolkit")
    packages = ["cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.0.*", "nvidia-cuda-cuobjdump==13.*"]
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--target", root, *packages], check=True)
    return root / "nvidia/cu13"


def listed_by_cuobjdump(toolkit, library):
    text = subprocess.check_output([toolkit / "bin/cuobjdump", "--list-elf", "--list-ptx", library], text=True)
    return [set(re.findall(rf"sm_(\w+)\.{suffix}$", text, re.MULTILINE)) for suffix in ("cubin", "ptx")]


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["-Xfatbin=-compress-all"]])
def test_nvccs_output_is_read_as_cuobjdump_reads_it(toolkit, only, tmp_path, flags):
    def nvcc(*arguments):
        subprocess.run(
            [toolkit / "bin/nvcc", f"-L{toolkit}/lib", "-Xcompiler=-fPIC", *arguments], cwd=tmp_path, check=True
        )

    codes = {
        "wide": ["80,code=sm_80", "90a,code=[sm_90a,compute_90a]", "100f,code=sm_100f"],
        "narrow": ["80,code=sm_80"],
    }
    for name, targets in codes.items():
        (tmp_path / f"{name}.cu").write_text(KERNEL.format(name))
        nvcc("-c", f"{name}.cu", *flags, *(f"-gencode=arch=compute_{target}" for target in targets))
    nvcc("-shared", "wide.o", "-o", "libwhole.so")
    nvcc("-shared", "wide.o", "narrow.o", "-o", "libpart.so")

    whole = only("gpu-archs", tmp_path / "libwhole.so", "--archs", "80,90a+PTX,100f")
    assert (whole.status, whole.facts["partial"], whole.facts["family"]) == ("passed", {}, ["100f"])
    assert [set(whole.facts["sass"]), set(whole.facts["ptx"])] == listed_by_cuobjdump(toolkit, tmp_path / "libwhole.so")
    assert "75" in whole.facts["sass"], "nvcc links an empty image for its default architecture"
    assert only("gpu-archs", tmp_path / "libwhole.so", "--archs", "75").status == "failed"
    assert "only some kernels have 90a" in only("gpu-archs", tmp_path / "libpart.so", "--archs", "80,90a").detail


@pytest.mark.slow
def test_a_large_library_is_read_as_cuobjdump_reads_it(toolkit, pypi, only, tmp_path):
    library = unzip(pypi("nvidia-cublas==13.0.2.14"), tmp_path) / "nvidia/cu13/lib/libcublasLt.so.13"
    facts = only("gpu-archs", library).facts
    assert [set(facts["sass"]), set(facts["ptx"])] == listed_by_cuobjdump(toolkit, library)
    assert "90a" in facts["partial"]
    library.unlink()
