"""A wheel that uses libtorch's C++ interface is bound to the version that it was built against. torch is a stand-in."""

import zipfile

import pytest

from pipeline.common.errors import WorkFailed
from pipeline.steps.check import torch_version
from pipeline.steps.check.packages import open_package
from pipeline.steps.publish import distributions
from tests.support.built_wheels import WHEEL_STEP, package
from tests.support.packages import make_wheel

TORCH = {"torch/__init__.py": "", "torch/version.py": "__version__ = '2.11.0+cpu'"}
CXX, STABLE = "_ZN2at4onesEi", "aoti_torch_empty"


def build(run, project, symbol, requires=(), torch=TORCH):
    files = {"core.c": f"void {symbol}(void);\nvoid use(void) {{ {symbol}(); }}", **torch}
    own = package("cc -shared -fPIC core.c -o demo/_core.so", files, requires=requires)
    return run(project.configure(WHEEL_STEP + "env.PYTHONPATH = '{{ src }}'", own), "build-cpu")["build"]


def required(project):
    with zipfile.ZipFile(next(project.out("build").glob("*.whl"))) as wheel:
        lines = wheel.read("demo-1.0.dist-info/METADATA").decode().splitlines()
    return sorted(line.partition(": ")[2] for line in lines if line.startswith("Requires-Dist"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("symbol", "declared", "published"),
    [
        (CXX, ["torch>=2"], ["torch==2.11.0", "torch>=2"]),
        (CXX, [], ["torch==2.11.0"]),
        (CXX, ["torch==2.11.*"], ["torch==2.11.*"]),
        (STABLE, ["torch"], ["torch"]),
    ],
)
def test_the_bound_is_added_where_it_is_needed(run, offline, symbol, declared, published):
    assert build(run, offline, symbol, declared).reason is None
    assert required(offline) == published


def test_a_wrong_or_unknown_version_fails_and_is_not_published(run, offline):
    assert "built against torch 2.11.0+cpu, but the wheel requires" in build(run, offline, CXX, ["torch==2.9"]).reason
    assert "No torch was installed" in build(run, offline, CXX, torch=dict.fromkeys(TORCH)).reason
    (wheel,) = offline.out("build").iterdir()
    assert wheel.suffixes[-2:] == [".whl", ".refused"]
    with pytest.raises(WorkFailed, match="works only with the version of PyTorch"):
        distributions.describe(wheel.stem, str(wheel), "")


@pytest.mark.parametrize(
    ("line", "bound"),
    [
        *(
            (f"torch{clauses}", True)
            for clauses in ("==2.11.0", "==2.11.3+cpu", "~=2.11.1", ">=2.11,<2.12", "==2.11.*")
        ),
        *((f"torch{clauses}", False) for clauses in ("", ">=2.11", "~=2.11", "<3", ">=2.9,<2.12", "==2.*", "!=2.10")),
        ("torch==2.11.0; extra == 'gpu'", False),
        ("torch==2.11.0; sys_platform == 'win32'", False),
        ("torch==2.11.0; sys_platform != 'win32'", True),
    ],
)
def test_a_bound_allows_one_minor_release(tmp_path, line, bound):
    assert torch_version.is_bound(open_package(make_wheel(tmp_path, "a", requires=[line]), tmp_path / "s")) == bound
