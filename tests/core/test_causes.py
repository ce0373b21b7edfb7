"""The line that names a failure's cause, in what the real tools print."""

import re
import subprocess
import sys
import zipfile

import pytest

from pipeline.cli import version
from pipeline.common.causes import find_cause
from tests.support.projects import commit, write

PIP = [sys.executable, "-m", "pip", "--isolated", "install", "--dry-run", "--no-index", "--find-links=."]
BUILD = [*PIP, "--no-build-isolation", "./package"]
BACKEND = {"package/pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'}
COMPILES = "import subprocess\ndef build_wheel(*_, **__): subprocess.run(['cc', '-c', 'a.c'], check=True)"
CHAINED = "try: import nowhere\nexcept ImportError: raise RuntimeError('needs CUDA')"


def cause_of(folder, command):
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode, done.stdout
    return find_cause(done.stdout)


def wheel(folder, name, number, metadata=""):
    with zipfile.ZipFile(folder / f"{name}-{number}-py3-none-any.whl", "w") as file:
        info = f"{name}-{number}.dist-info"
        file.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {number}\n{metadata}\n")
        file.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        (["old", "new"], "conflicting requirements: old 1 depends on base<2; new 1 depends on base>=2"),
        (["base==3"], "Could not find a version that satisfies the requirement base==3 (from versions: 1, 2)"),
        (["future"], "Package 'future' requires a different Python"),
    ],
)
def test_pips_resolver(tmp_path, asked, cause):
    wheel(tmp_path, "base", 1)
    wheel(tmp_path, "base", 2)
    wheel(tmp_path, "old", 1, "Requires-Dist: base<2")
    wheel(tmp_path, "new", 1, "Requires-Dist: base>=2")
    wheel(tmp_path, "future", 1, "Requires-Python: >=4")
    assert cause_of(tmp_path, [*PIP, *asked]).startswith(cause)


@pytest.mark.parametrize(
    ("files", "command", "cause"),
    [
        (BACKEND | {"package/backend.py": COMPILES, "package/a.c": "#include <gone.h>"}, BUILD, "a.c:1:10: fatal"),
        (BACKEND | {"package/backend.py": CHAINED.join(['def build_wheel(*_, **__): exec("""', '""")'])}, BUILD,
         "RuntimeError: needs CUDA"),
        (BACKEND | {"package/backend.py": "def build_wheel(*_, **__): raise SystemExit('Install Rust')"}, BUILD,
         "Install Rust"),
        ({"a.py": "print('error: harmless')\nclass Odd(Exception): pass\nraise Odd('no')"}, [sys.executable, "a.py"],
         "Odd: no"),
        ({"CMakeLists.txt": 'cmake_minimum_required(VERSION 3.14)\nproject(a NONE)\nmessage(FATAL_ERROR "No BLAS")'},
         ["cmake", "-B", "build"], "CMake Error at CMakeLists.txt:3 (message): No BLAS"),
    ],
    ids=["compiler-in-pip", "exception-in-pip", "exit-in-pip", "traceback", "cmake"],
)  # fmt: skip
def test_a_failed_build(tmp_path, files, command, cause):
    write(tmp_path, files)
    assert cause_of(tmp_path, command).startswith(cause)


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (
            "meson.build:2:0: ERROR: Problem encountered: No BLAS\n\nA full log can be found at b/meson-log.txt\n",
            "meson.build:2:0: ERROR: Problem encountered: No BLAS",
        ),
        (
            "error[E0425]: cannot find value `x` in this scope\n --> src/main.rs:1:13\n  |\n\n"
            'error: could not compile `a` (bin "a") due to 1 previous error\n',
            "error[E0425]: cannot find value `x` in this scope --> src/main.rs:1:13",
        ),
        (
            "error: failed to run custom build command for `a`\n\nCaused by:\n  process didn't exit successfully\n"
            "  --- stderr\n\n  thread 'main' panicked at build.rs:1:11:\n  no nvcc\n  stack backtrace:\n",
            "panicked at build.rs:1:11: no nvcc",
        ),
        (
            "error: failed to get `a`\n\nCaused by:\n  unable to update registry\n\nCaused by:\n  [7] No connection\n",
            "error: failed to get `a`: [7] No connection",
        ),
        ("one\ntwo\n", "two"),
        ("", ""),
    ],
    ids=["meson", "cargo", "build-script", "cargo-chain", "unknown", "empty"],
)
def test_tools_that_the_suite_does_not_need_installed(output, cause):
    assert find_cause(output) == cause


def test_the_version_names_the_commit_of_our_own_checkout_only(offline, tmp_path, monkeypatch):
    assert re.fullmatch(r"nox-pipeline \d\S+( \(commit \w{12}\))?\n", offline.pipeline("--version").output)
    head = commit(tmp_path / "checkout")
    origin = '{"url": "file:///x", "vcs_info": {"vcs": "git", "commit_id": "0123456789abcdef"}}'
    info = "site/nox_pipeline-7.dist-info"
    write(tmp_path, {f"{info}/METADATA": "Name: nox-pipeline\nVersion: 7\n", f"{info}/direct_url.json": origin})
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setattr(version, "PACKAGE", tmp_path / "checkout/pipeline")
    assert version.describe() == f"7 (commit {head[:12]})"
    monkeypatch.setattr(version, "PACKAGE", tmp_path / "checkout/.venv/pipeline")
    assert version.describe() == "7 (commit 0123456789ab)"
