"""A matrix of manylinux wheels after an edit to one C++ file, beside a shell loop, and planning a 24-cell release.

python -m benchmarks.release [--pythons 3.11 3.12] [--files 8] [--rounds 1]
"""

import argparse
import itertools
import os
import tempfile
from pathlib import Path

from benchmarks.harness import PIPELINE, Measured, measure, medians, verdict
from tests.manual.pages import blocks
from tests.support import cxx_project
from tests.support.projects import REPOSITORY, Project, commit

CONFIG = """
[targets.cpu]
platform = "manylinux_2_28"
matrix.python = PYTHONS
[steps.build]
kind = "wheel"
[steps.test]
kind = "pytest"
install = ["build"]
[steps.publish]
kind = "publish"
needs = ["build", "test"]
[steps.tools]
network = true
run = 'pip download --quiet --dest "$PIPELINE_OUT" build scikit-build-core auditwheel patchelf pytest'
"""
ONE_PYTHON = """
set -eu
export CCACHE_DISABLE=1 PIP_NO_INDEX=1 PIP_FIND_LINKS=/tools HOME=/tmp
python -m venv /tmp/env
. /tmp/env/bin/activate
pip install --quiet build scikit-build-core auditwheel patchelf pytest
python -m build --wheel --no-isolation --outdir /tmp/dist /project
auditwheel repair --only-plat --plat "manylinux_2_28_$(uname -m)" --wheel-dir /tmp/wheelhouse /tmp/dist/*.whl
pip install --quiet /tmp/wheelhouse/*.whl
pytest -q -p no:cacheprovider /project/tests
"""


def planning(folder: Path) -> None:
    project = Project(folder / "guide", folder / "cache")
    commit(project.root, {"pipeline.toml": blocks(REPOSITORY / "docs/guides/releasing.md", "toml")[0]})
    (seconds,) = medians(lambda: measure([*PIPELINE, "run", "publish", "--dry-run"], project.root, project.env))
    verdict("planning the guide's 24 cells", "seconds", seconds, at_most=1)


def edit(folder: Path, pythons: list[str], files: int, rounds: int) -> None:
    engine = measure([*PIPELINE, "setup", "--bootstrap"]).output.splitlines()[-1].removeprefix("DOCKER_HOST=")
    project = Project(folder / "wordcount", folder / "cache")
    project.configure(CONFIG.replace("PYTHONS", str(pythons)), cxx_project.files(files))
    first, salts = project.run("test-cpu", "tools-cpu"), itertools.count(1)

    def ours(session: str) -> Measured:
        project.write({"src/unit0.cpp": cxx_project.unit(0, next(salts))})
        return measure([*PIPELINE, "run", session], project.root, project.env)

    def loop() -> Measured:
        seconds = 0.0
        for cell in (f"cpu-py{python}" for python in pythons):
            docker = ["docker", "-H", engine, "run", "--rm", "--network=none", f"--user={os.getuid()}"]
            docker += ["-v", f"{project.root}:/project:ro", "-v", f"{project.out('tools', cell)}:/tools:ro"]
            seconds += measure([*docker, first.step(f"build-{cell}")["image"], "bash", "-c", ONE_PYTHON]).seconds
        return Measured(seconds, 0, "")

    tested, released, theirs = medians(lambda: ours("test-cpu"), lambda: ours("publish"), loop, rounds=rounds)
    what = f"{len(pythons)} Pythons and {files} C++ files, shell loop"
    verdict(f"{what} / test-cpu", f"{theirs:.1f} s / {tested:.1f} s", theirs / tested, at_least=5)
    print(f"{what} / publish: {theirs:.1f} s / {released:.1f} s: {theirs / released:.3g}")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--pythons", nargs="+", default=["3.11", "3.12", "3.13", "3.14"])
    parser.add_argument("--files", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=3)
    with tempfile.TemporaryDirectory() as folder:
        planning(Path(folder))
        edit(Path(folder), **vars(parser.parse_args()))


if __name__ == "__main__":
    main()
