"""Packages that others published."""

import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

PROFILE = ("--profile", "pytorch")
LINUX = ("manylinux_2_28_x86_64", "manylinux_2_27_x86_64")


@pytest.mark.parametrize(
    ("requirement", "platforms"),
    [
        ("numpy==2.4.6", LINUX),
        ("scipy==1.17.1", LINUX),
        ("pillow==13.0.0", LINUX),
        ("pyarrow==27.0.0", LINUX),
        ("numpy==2.4.6", ["musllinux_1_2_x86_64"]),
        ("pillow==13.0.0", ["manylinux_2_28_aarch64"]),
        ("scipy==1.17.1", ["macosx_14_0_arm64"]),
        ("pyarrow==27.0.0", ["macosx_12_0_arm64"]),
    ],
)
def test_popular_wheels_raise_no_false_failure(pypi, check, requirement, platforms):
    report = check("--static", pypi(requirement, *platforms))
    assert (report.code, report.named("failed")) == (0, set())
    assert report.named("passed") >= {"format", "dependencies", "rpath", "platform-tag"}


@pytest.fixture(scope="module")
def torch_wheel(pypi):
    found = pypi("torch==2.13.0")
    assert "+cpu" in found.name, "these tests need the CPU build: point PIP_FIND_LINKS or PIP_INDEX_URL at it"
    return found


@pytest.fixture(scope="module")
def installed_torch(torch_wheel, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--target", site, torch_wheel], check=True
    )
    yield site / "torch"
    shutil.rmtree(site)


def test_the_torch_wheel_goes_through_the_profile(engine, torch_wheel, check, monkeypatch):
    for name, value in {"DESIRED_CUDA": "cpu", "DESIRED_DEVTOOLSET": "cxx11-abi", "PACKAGE_TYPE": "manywheel"}.items():
        monkeypatch.setenv(name, value)
    report = check(torch_wheel, *PROFILE, "--timeout=900")
    assert report.named("skipped") == {name for name in report.checks if name.startswith(("gpu-", "cuda-"))}
    assert report.named("passed") >= {"cxx-abi", "imports", "git-version", "mkl", "linalg", "rnn", "cnn"}
    assert report.named("passed") >= {"consumer", "consumer-wrong-abi", "exceptions", "abi-tag", "accelerator"}
    assert (report.code, report.named("failed")) == (1, {"xnnpack", "gloo-tls"})
    assert "unsupported gloo device" in report["gloo-tls"].detail


def test_torchs_symbols_agree_with_binutils(installed_torch, only):
    library = installed_torch / "lib/libtorch_cpu.so"
    script = 'nm "$0" | cut -c 18- | cut -d " " -f 2 | sort -u | c++filt'
    names = subprocess.check_output(["sh", "-c", script, library])

    def count(pattern):
        return int(subprocess.run(["grep", "-cE", pattern], input=names, capture_output=True).stdout)

    facts, own = only("cxx-abi", library, *PROFILE).facts, "(^| )(c10|at|caffe2|torch)::.*"
    assert facts["cxx11"] == count(f"{own}std::__cxx11::(basic_string|list)") > 1000
    assert facts["pre_cxx11"] == count(f"{own}std::(basic_string|list)<") == 0
    assert "std::__cxx11::basic_string" in only("cxx-abi", library, *PROFILE, "--abi=pre-cxx11").detail
    # Both failures are true of this wheel: it has none of XNNPACK's functions, and of gloo's transports only TCP.
    assert count("^pthreadpool_") > count("^xnn_") == 0
    assert count("gloo::transport::tcp::Device") > count("gloo::transport::tcp::tls") == 0


def test_the_libtorch_programs_run(installed_torch, check, monkeypatch):
    monkeypatch.setenv("PACKAGE_TYPE", "libtorch")
    report = check(installed_torch, *PROFILE, "--runtime=host", "--only=mkl,xnnpack", "--timeout=900")
    assert [found.detail.splitlines()[-1] for found in report.checks.values()] == [
        "libtorch has MKL",
        "libtorch was built without XNNPACK",
    ]


FAULTS = """
version.git_version = "Unknown"
backends.mkl.is_available = compiled_with_cxx11_abi = lambda: False
mm = lambda left, right: left
_svd, _conv, _lstm = linalg.svd, nn.Conv2d.forward, nn.LSTM.forward
linalg.svd = lambda matrix, **options: _svd(matrix * 1.001, **options)
nn.Conv2d.forward = lambda self, images: _conv(self, images.flip(-1))
nn.LSTM.forward = lambda self, steps: _lstm(self, steps * 1.001)
_C._PYBIND11_BUILD_ABI = "_cxxabi1013"
distributed.ProcessGroupGloo.create_device = lambda hostname: None
_C._is_xnnpack_enabled = lambda: True
"""


def test_each_probe_notices_a_fault_planted_in_torch(installed_torch, check, monkeypatch):
    """The last two lines of FAULTS are the reverse: stand-ins for the TLS and XNNPACK that this build lacks."""
    expected = {
        "git-version": "'Unknown'",
        "accelerator": "not cuda",
        "mkl": "is false",
        "exceptions": "raised nothing",
        "linalg": "SVD is off by",
        "rnn": "LSTM is off by",
        "cnn": "convolution is off by",
        "abi-tag": "_cxxabi1013",
    }
    monkeypatch.setenv("DESIRED_CUDA", "cu121")
    start = installed_torch / "__init__.py"
    original = start.read_text()
    start.write_text(original + FAULTS)
    try:
        names = ",".join([*expected, "gloo-tls", "xnnpack"])
        report = check(installed_torch, *PROFILE, "--runtime=host", "--abi=pre-cxx11", "--only", names)
    finally:
        start.write_text(original)
    assert (report.named("failed"), report.named("passed")) == (set(expected), {"gloo-tls", "xnnpack"})
    assert [name for name, why in expected.items() if why not in report[name].detail] == []
