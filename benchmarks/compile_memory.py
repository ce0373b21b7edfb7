"""Two large and 30 small files under a memory limit that fits one large compile, beside the best possible schedule.

python -m benchmarks.compile_memory [--rounds N] [--runtime host] [first] [spread] [last]
"""

import argparse
import json
import os
import re
import statistics
import tempfile
from pathlib import Path

from benchmarks.harness import PIPELINE, measure, verdict
from pipeline.common import machine
from tests.support.projects import Project

POSITIONS = {"first": (0, 1), "spread": (10, 21), "last": (30, 31)}
"""Where the large files stand in the order in which make starts the compiles."""
SMALL = """
    #include <map>
    #include <string>
    int small_NUMBER(std::map<std::string, int> &counts) { return counts[std::to_string(NUMBER)]++; }
"""
LARGE = """
    template <int A, int B> struct Node { static constexpr long sum = Node<A, B - 1>::sum + A; long a, b, c; };
    template <int A> struct Node<A, 0> { static constexpr long sum = A; };
    template <int A> struct Row { static constexpr long sum = Row<A - 1>::sum + Node<A, 400>::sum; };
    template <> struct Row<0> { static constexpr long sum = 0; };
    long large_NUMBER() { return Row<300>::sum; }
"""
STEP = """
    [steps.build]
    cache = false
    env.CCACHE_DISABLE = "1"
    run = '''
    cc --version >/dev/null  # Builds the launcher's programs, once for a workspace.
    TIMEFORMAT=%R
    { time make -j"$MAX_JOBS" 2>&1; } 2>"$PIPELINE_OUT/seconds"
    '''
"""
WITHOUT_LAUNCHER = "unset LD_AUDIT CCACHE_PREFIX; PATH=/usr/bin:/bin"


class Builds:
    def __init__(self, folder: Path, large: tuple[int, int], runtime: str) -> None:
        self.runtime = runtime
        names = [f"{'large' if number in large else 'small'}{number}" for number in range(32)]
        files = {f"{n}.cpp": (LARGE if "large" in n else SMALL).replace("NUMBER", n[5:]) for n in names}
        files["Makefile"] = f"CXXFLAGS = -O2\nall: {' '.join(f'{name}.o' for name in names)}\n"
        env = {"PIPELINE_COMPILE_POOL": f"benchmark {os.getpid()}"}
        self.project = Project(folder / "project", folder / "cache", env).write(files)

    def seconds(self, name: str, settings: str, step: str = STEP) -> float | None:
        """Of make alone. None if it ran out of memory. A step with a new name has no build record."""
        self.project.configure(step.replace("build", name) + settings)
        ran = self.project.run(f"{name}-cpu", "--runtime", self.runtime, expect=None)
        assert ran.code == 0 or "too much memory" in ran.output, ran.output
        return None if ran.code else float((self.project.out(name) / "seconds").read_text())

    def fixed(self, jobs: int, limit: str) -> float | None:
        return self.seconds(
            "fixed", f"{limit}env.MAX_JOBS = '{jobs}'", STEP.replace("TIME", f"{WITHOUT_LAUNCHER} TIME")
        )

    def compiles(self, name: str) -> list[dict]:
        return json.loads((self.project.root / f".pipeline/runs/latest/builds/{name}-cpu.json").read_text())["compiles"]


def large_seconds(compiles: list[dict]) -> float:
    return sum(each["seconds"] for each in compiles if "large" in each["sources"][0])


def best_possible(compiles: list[dict]) -> float:
    """A lower bound: no core is idle, the large compiles run one after the other, and nothing else takes time."""
    return max(large_seconds(compiles), sum(each["seconds"] for each in compiles) / machine.usable_cpus())


def best_in_order(compiles: list[dict], first_large: int) -> float:
    """The same for a build tool that starts the files in order, and at most two for each core at a time."""
    cores = machine.usable_cpus()
    seconds = {int(re.findall(r"\d+", each["sources"][0])[-1]): each["seconds"] for each in compiles}
    ended_before = sorted(seconds[number] for number in range(first_large))[: max(0, first_large + 1 - 2 * cores)]
    return max(best_possible(compiles), sum(ended_before) / cores + large_seconds(compiles))


def compare(builds: Builds, order: str, rounds: int) -> None:
    builds.seconds("unlimited", "")
    peak = max(each["peak_memory"] for each in builds.compiles("unlimited"))
    limit = f"memory = {peak * 3 // 2}\n"
    most = 1 if builds.runtime == "host" else machine.usable_cpus()  # Only a container kills at the limit.
    jobs = next((n for n in range(most, 1, -1) if builds.fixed(n, limit)), 1)
    print(f"large files {order}: a large compile takes {peak >> 20} MiB, and the limit is 1.5 times that")
    results = []
    for number in range(rounds):
        first, following = (builds.seconds(f"round{number}", limit) for _ in range(2))
        assert None not in (first, following), "the build ran out of memory"
        compiles = builds.compiles(f"round{number}")
        bounds = best_possible(compiles), best_in_order(compiles, POSITIONS[order][0])
        results.append((first, following, *bounds, builds.fixed(jobs, limit)))
    first, following, best, in_order, fixed = map(statistics.median, zip(*results, strict=True))
    print(f"best possible in make's order / in any order: {in_order:.2f} s / {best:.2f} s: {in_order / best:.3g}")
    for what, ours in (("first build", first), ("next build", following)):
        verdict(f"{what} / best possible", f"{ours:.2f} s / {best:.2f} s", ours / best, at_most=1.15)
        print(f"{what} / MAX_JOBS={jobs} without the launcher: {ours:.2f} s / {fixed:.2f} s: {ours / fixed:.3g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--runtime", default="docker")
    parser.add_argument("orders", nargs="*", default=list(POSITIONS))
    options = parser.parse_args()
    measure([*PIPELINE, "setup", "--bootstrap"])
    for order in options.orders:
        with tempfile.TemporaryDirectory() as folder:
            compare(Builds(Path(folder), POSITIONS[order], options.runtime), order, options.rounds)


if __name__ == "__main__":
    main()
