"""Which GPU sources a wheel must have code for, and the advice when it has none. No test here needs nvcc."""

import pytest

from pipeline.model.expressions import Joined, holds, render
from tests.support.built_wheels import WHEEL_STEP, package
from tests.support.projects import commit

CUDA = '[targets.cuda]\ndevice = "cuda"\narchs = ["80"]\n'
OTHER = {"other/setup.py": "", "other/kernel.cu": "", "other/cpu.c": "int cpu;"}


def reason(run, project, config, files):
    return run(project.configure(CUDA + WHEEL_STEP + config, files), "build-cuda")["build"].reason


@pytest.mark.parametrize(
    ("script", "files", "blamed"),
    [
        ("", OTHER, None),
        ("cc -c ../other/cpu.c", OTHER, "other/kernel.cu"),
        ("", {"csrc/kernel.cu": "", "pyproject.toml": "[tool.ruff]"}, "csrc/kernel.cu"),
        ("", {"csrc/kernel.cu": "", "pyproject.toml": "[project]"}, None),
        ("", {"python/kernel.cu": ""}, "python/kernel.cu"),
    ],
    ids=["a sibling", "a vendored package", "no package's", "the parent package's", "its own"],
)
def test_a_wheel_answers_for_the_sources_that_are_no_other_packages(run, offline, script, files, blamed):
    said = reason(run, offline, "package-dir = 'python'", package(script, folder="python/") | files)
    assert f"although it has device sources ({blamed})" in said if blamed else said is None


def test_kernels_in_a_source_count_and_the_switches_are_listed_as_toml(run, offline, tmp_path):
    commit(tmp_path / "upstream", {"kernel.cu": ""})
    files = {
        "settings.py": "import os\nos.getenv('DEMO_FORCE_BUILD', 'FALSE'), os.getenv('DEMO_SKIP_CUDA', '0')",
        "CMakeLists.txt": 'project(demo C)\noption(DEMO_CUDA "" OFF)\nset(COMPUTE_BACKEND cpu CACHE STRING "")',
    }
    source = f"[sources.kernels]\nurl = '{tmp_path}/upstream'"
    said = reason(run, offline, source, package('cmake -B "$PIPELINE_BUILD/c" .', files))
    assert "(sources/kernels/kernel.cu)" in said
    assert [line.strip() for line in said.splitlines() if line.startswith("  ")] == [
        'env.DEMO_FORCE_BUILD = "TRUE"',
        'env.CMAKE_ARGS = "-DCOMPUTE_BACKEND=cuda -DDEMO_CUDA=ON"',
        '# env.DEMO_SKIP_CUDA = "0"',
    ]


def test_kernels_that_the_sdist_dropped_count(run, offline):
    sdist = """
        def build_sdist(folder, config_settings=None):
            import tarfile
            open("PKG-INFO", "w").close()
            with tarfile.open(f"{folder}/demo-1.0.tar.gz", "w:gz") as tar:
                tar.add(".", "demo-1.0", filter=lambda member: None if member.name.endswith(".cu") else member)
            return "demo-1.0.tar.gz"
    """
    files = package("", {"csrc/kernel.cu": "", **OTHER})
    files["backend.py"] += "\nif True:" + sdist
    said = reason(run, offline, "from-sdist = 'sdist'\n[steps.sdist]\nkind = 'sdist'", files)
    assert "its sdist lacks csrc/kernel.cu. Add" in said


def test_archs_is_both_text_and_a_list():
    names = {"archs": Joined(["80", "90"])}
    template = (
        "{{ archs }} {{ archs | join(',') }} {{ archs[0] }} {{ 'a' ~ archs[1:] }} {{ archs | replace(';', '+') }}"
    )
    assert render(template, names) == "80;90 80,90 80 a90 80+90"
    assert holds("'80' in archs and '8' not in archs and archs == ['80', '90'] and archs == '80;90'", names)
    assert holds("archs.split(';') | length == archs | length == 2", names)
