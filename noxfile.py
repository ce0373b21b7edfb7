"""This repository's sessions: the tinyops example's pipeline, and the checks of nox-pipeline itself."""

import runpy
import sys
from pathlib import Path

import nox

import pipeline

runpy.run_path(str(Path(__file__).parent / "examples/upstreams.py"))["make_tinymath"]()
pipeline.register("examples/tinyops/pipeline.toml")

nox.options.sessions = ["ci-cpu"]

PARALLEL = ("--numprocesses=3", "--dist=loadfile")
"""One more than CI has cores, because many tests wait for the engine."""
QUICK = ("--numprocesses=4", "--dist=loadfile", "--no-loadscope-reorder", "-p", "tests.support.ordering")
"""On a new machine, one more worker waits for the shared image and for tools to be installed."""


def _run(session: nox.Session, *command: str) -> None:
    """In nox's own environment, to which ./noxw has added the development tools."""
    session.run(sys.executable, "-m", *command)


@nox.session(python=False)
def lint(session: nox.Session) -> None:
    """Run ruff, strict mypy, the import contracts and the rules on removing files and on names in the core"""
    _run(session, "ruff", "check")
    _run(session, "ruff", "format", "--check")
    _run(session, "mypy")
    session.run(str(Path(sys.executable).with_name("lint-imports")))
    _run(session, "tests.support.removal_rule")
    _run(session, "tests.support.naming_rule")


@nox.session(python=False)
def tests(session: nox.Session) -> None:
    """Run nox-pipeline's tests, on a real engine"""
    _run(session, "pytest", *QUICK, *session.posargs)


@nox.session(name="tests-slow", python=False)
def tests_slow(session: nox.Session) -> None:
    """Run nox-pipeline's slow end-to-end tests"""
    _run(session, "pytest", "-m", "slow and not long", *PARALLEL, "--durations=10", *session.posargs)


@nox.session(name="tests-long", python=False)
def tests_long(session: nox.Session) -> None:
    """Run the end-to-end tests that take longest (not part of .ci/run)"""
    _run(session, "pytest", "-m", "long", *PARALLEL, "--durations=10", *session.posargs)


@nox.session(name="tests-images", python=False)
def tests_images(session: nox.Session) -> None:
    """Build images for other Pythons, CUDA 11.8 and stand-ins for vendors' bases (not part of .ci/run)"""
    _run(session, "pytest", "-m", "images", "--durations=0", *session.posargs)


@nox.session(name="tests-engines", python=False)
def tests_engines(session: nox.Session) -> None:
    """Run the shorter engine tests on Docker 28 with the containerd store and rootless Podman (not part of .ci/run)"""
    _run(session, "tests.engine.other_engines", *session.posargs)


@nox.session(name="tests-schedulers", python=False)
def tests_schedulers(session: nox.Session) -> None:
    """Run the workflow under act and the linters, the GitLab script, Slurm and Apptainer (not part of .ci/run)"""
    _run(session, "pytest", "-m", "schedulers", "--durations=0", *session.posargs)


@nox.session(name="tests-gpu", python=False)
def tests_gpu(session: nox.Session) -> None:
    """Run kernels, shards, a crash and its replay on real NVIDIA GPUs, and fail with none (not part of .ci/run)"""
    report = ("--junitxml=gpu-report.xml", "-o", "junit_logging=all")
    _run(session, "pytest", "-m", "gpu", "tests/gpu/test_hardware.py", *report, "--tb=short", *session.posargs)


@nox.session(name="pack-gpu", python=False)
def pack_gpu(session: nox.Session) -> None:
    """Download what tests-gpu needs on a machine with no network, for the given version of Python"""
    _run(session, "tests.gpu.kit", "pack", *session.posargs)


@nox.session(name="tests-torch", python=False)
def tests_torch(session: nox.Session) -> None:
    """Build real PyTorch extensions from PyPI against the CUDA build of torch (several GB, not part of .ci/run)"""
    _run(session, "pytest", "-m", "torch", "--durations=0", *session.posargs)
