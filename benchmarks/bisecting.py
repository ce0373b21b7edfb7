"""`pipeline bisect` beside `git bisect run` with clean builds, on 200 commits of a patched C++ upstream.

python -m benchmarks.bisecting [--files N]
"""

import argparse
import re
import shutil
import tempfile
from pathlib import Path

from benchmarks.harness import PIPELINE, Measured, measure, verdict
from tests.support.planted import COMMITS, PLANTED, plant
from tests.support.projects import Project

PEER = """
[steps.peer]
env = { CCACHE_DISABLE = "1" }
run = '''
git clone -q --shared $PIPELINE_SOURCE_MATHLIB $PIPELINE_BUILD/clone
cd $PIPELINE_BUILD/clone
git bisect start HEAD HEAD~%d
began=$SECONDS
git bisect run sh $PIPELINE_SRC/probe.sh
echo "took $((SECONDS - began)) s"
'''
"""
"""It runs in one container of the same image, and only the search is timed."""
PROBE = """
    trap 'git checkout -q .' EXIT
    echo probing
    rm -rf ../objects
    git apply $PIPELINE_SRC/patches/device.patch || exit 125
    sh $PIPELINE_SRC/build.sh . ../objects >/dev/null || exit 125
    sh $PIPELINE_SRC/test.sh ../objects
"""


def bisect(project: Project, commits: list[str]) -> Measured:
    ends = ["--good", commits[0], "--bad", commits[-1]]
    ours = measure([*PIPELINE, "bisect", "test-cpu", "--source", "mathlib", *ends], project.root, project.env)
    assert ours.output.splitlines()[-1] == commits[PLANTED], ours.output
    print(ours.output, flush=True)
    return ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=120, help="the upstream's source files (default: 120)")
    files = parser.parse_args().files
    measure([*PIPELINE, "setup", "--bootstrap"])
    with tempfile.TemporaryDirectory() as folder:
        cold = Project(Path(folder, "cold"), Path(folder, "cache")).write({"probe.sh": PROBE})
        commits = plant(cold, files, heavy=True, more_steps=PEER % COMMITS)
        warm = Project(shutil.copytree(cold.root, Path(folder, "warm")), Path(folder, "warm-cache"))
        warm.run("test-cpu", "--pin", f"mathlib={commits[0]}")
        warm.run("test-cpu", "--pin", f"mathlib={commits[-1]}", expect=1)
        cold.run("image-cpu")
        starts = {"after a run at each end": bisect(warm, commits), "from an empty cache": bisect(cold, commits)}
        peer = cold.run("peer-cpu").output
        assert f"{commits[PLANTED]} is the first bad commit" in peer, peer
    seconds = int(re.findall(r"took (\d+) s", peer)[0])
    for start, ours in starts.items():
        figures = f"git bisect run {seconds} s for {peer.count('] probing')} commits, "
        figures += f"pipeline bisect {ours.seconds:.0f} s for {ours.output.count(' left] ')} runs"
        verdict(f"bisecting with {files} source files, {start}", figures, seconds / ours.seconds, at_least=5)


if __name__ == "__main__":
    main()
