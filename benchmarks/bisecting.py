"""`pipeline bisect` beside `git bisect run` with clean builds, on 200 commits of a patched C++ upstream.

python -m benchmarks.bisecting [--files N]
"""

import argparse
import re
import tempfile
from pathlib import Path

from benchmarks.harness import PIPELINE, measure, verdict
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=120, help="the upstream's source files (default: 120)")
    files = parser.parse_args().files
    measure([*PIPELINE, "setup", "--bootstrap"])
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder, "project"), Path(folder, "cache")).write({"probe.sh": PROBE})
        commits = plant(project, files, heavy=True, more_steps=PEER % COMMITS)
        peer = project.run("peer-cpu").output
        assert f"{commits[PLANTED]} is the first bad commit" in peer, peer
        ends = ["--good", commits[0], "--bad", commits[-1]]
        ours = measure([*PIPELINE, "bisect", "test-cpu", "--source", "mathlib", *ends], project.root, project.env)
        assert ours.output.splitlines()[-1] == commits[PLANTED], ours.output
    print(ours.output)
    seconds = int(re.findall(r"took (\d+) s", peer)[0])
    figures = f"git bisect run {seconds} s for {peer.count('] probing')} commits, "
    figures += f"pipeline bisect {ours.seconds:.0f} s for {ours.output.count(' left] ')} runs from an empty cache"
    verdict(f"bisecting with {files} source files", figures, seconds / ours.seconds, at_least=5)


if __name__ == "__main__":
    main()
