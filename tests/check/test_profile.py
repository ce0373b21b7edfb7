"""The pytorch profile's conditions and variables. test_real_packages.py runs it on PyTorch itself."""

import pytest

from pipeline.common.errors import ConfigError
from pipeline.steps.check import profiles
from pipeline.steps.check.profiles import variables
from pipeline.steps.check.profiles.variables import Desired
from tests.check.artifacts import MACHINE, cxx, folder, unzip

PROFILE = ("--profile", "pytorch")


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, Desired()),
        ({"DESIRED_CUDA": "cu121", "DESIRED_PYTHON": "3.10.4"}, Desired("3.10", "cuda", "12.1")),
        ({"DESIRED_CUDA": " ", "MATRIX_DESIRED_CUDA": "12.8\r"}, Desired(None, "cuda", "12.8")),
        ({"DESIRED_CUDA": "cpu-cxx11-abi"}, Desired(accelerator="cpu", abi="cxx11")),
        ({"DESIRED_CUDA": "rocm6.1", "MATRIX_DESIRED_CUDA": "cu121"}, Desired(accelerator="rocm")),
        ({"DESIRED_CUDA": "musa"}, Desired(accelerator="musa")),
        ({"MATRIX_DESIRED_DEVTOOLSET": "cxx11-abi"}, Desired(abi="cxx11")),
        ({"DESIRED_DEVTOOLSET": "pre-cxx11"}, Desired(abi="pre-cxx11")),
        ({"MATRIX_PACKAGE_TYPE": "manywheel", "MATRIX_PYTHON_VERSION": "3.13t"}, Desired("3.13t", package="wheel")),
        ({"PACKAGE_TYPE": "libtorch", "DESIRED_PYTHON": "n/a"}, Desired(package="libtorch")),
    ],
)
def test_the_release_jobs_variables(environment, expected):
    assert variables.read(environment) == expected


@pytest.mark.parametrize("name", ["DESIRED_CUDA", "DESIRED_PYTHON", "PACKAGE_TYPE"])
def test_a_misspelt_variable_is_refused(name):
    with pytest.raises(ConfigError, match=name):
        variables.read({name: "whel"})


@pytest.mark.parametrize(
    ("name", "system", "machine", "package", "accelerator", "expected"),
    [
        ("mkl", "linux", "x86_64", "wheel", "cpu", ["backend", "mkl"]),
        ("mkl", "linux", "aarch64", "wheel", "cpu", ["backend", "mkldnn"]),
        ("mkl", "linux", "s390x", "wheel", "cpu", None),
        ("mkl", "macos", "x86_64", "wheel", "cpu", None),
        ("mkl", "macos", "x86_64", "conda", "cpu", ["backend", "mkl"]),
        ("mkl", "macos", "arm64", "conda", "cpu", None),
        ("mkl", "linux", "x86_64", "libtorch", "cpu", ["pytorch_mkl.cpp"]),
        ("xnnpack", "macos", "arm64", "wheel", "cpu", None),
        ("xnnpack", "macos", "arm64", "libtorch", "cpu", ["pytorch_xnnpack.cpp"]),
        ("gloo-tls", "macos", "arm64", "wheel", "cpu", None),
        ("git-version", "linux", "x86_64", "libtorch", "cpu", None),
        ("cuda-startup", "linux", "x86_64", "wheel", "cuda", ["startup", "cuda"]),
        ("cuda-startup", "linux", "x86_64", "libtorch", "cuda", ["pytorch_cuda.cpp"]),
        ("cuda-startup", "linux", "x86_64", "wheel", "musa", None),
        ("cuda-startup", "linux", "x86_64", "wheel", "rocm", None),
    ],
)
def test_platform_conditions(name, system, machine, package, accelerator, expected):
    traits = {"system": system, "machine": machine, "package": package, "accelerator": accelerator}
    checks = [
        check for check in profiles.load("pytorch").checks if check.name == name and not check.skip_reason(traits)
    ]
    assert next(([check.function or check.program, *check.arguments] for check in checks), None) == expected


@pytest.fixture
def small_libtorch(compiler, tmp_path):
    """A stand-in that has libtorch's layout, and says that it lacks MKL and XNNPACK."""
    header = """namespace at {
        inline bool hasMKL() { return false; }
        struct Context { bool isXNNPACKAvailable() { return false; } };
        inline Context globalContext() { return {}; } }"""
    libraries = {f"lib/{name}": compiler.library(name, cxx("c10")) for name in ("libtorch.so", "libtorch_cuda.so")}
    return folder(tmp_path / "libtorch", libraries | {"include/ATen/Context.h": header})


def test_a_job_can_give_only_its_variables(small_libtorch, check, monkeypatch):
    monkeypatch.chdir(small_libtorch)
    monkeypatch.setenv("PACKAGE_TYPE", "libtorch")
    report = check(*PROFILE, "--static")
    assert "only 1 cxx11 symbol" in report["cxx-abi"].detail
    assert "TorchConfig.cmake" in report["files"].detail
    assert report.named("failed") == {"cxx-abi", "files"}
    monkeypatch.setenv("DESIRED_DEVTOOLSET", "pre-cxx11")
    assert check(*PROFILE, "--static")["cxx-abi"].detail.startswith("not pre-cxx11")


def test_a_libtorch_without_its_backends_fails_and_gpu_checks_skip(small_libtorch, check):
    report = check(small_libtorch, *PROFILE, "--runtime=host", "--gpus=0", "--only=mkl,xnnpack,cuda-startup,linalg")
    assert "built without XNNPACK" in report["xnnpack"].detail
    assert "built without MKL" in report["mkl"].detail or MACHINE != "x86_64"
    assert (report["cuda-startup"].detail, report["linalg"].detail) == (
        "it needs a GPU, and has none",
        "libtorch has no Python",
    )


def test_openblas_is_forbidden_on_macos(macos_wheel, only, tmp_path):
    assert only("dependencies", macos_wheel, *PROFILE).status == "passed"
    (library,) = unzip(macos_wheel, tmp_path).glob("PIL/.dylibs/libjpeg*")
    library.write_bytes(library.read_bytes().replace(b"libSystem.B.dylib", b"libopenblas.dylib"))
    assert only("dependencies", tmp_path).status == "passed"
    assert "libopenblas.dylib, which is forbidden" in only("dependencies", tmp_path, *PROFILE).detail
