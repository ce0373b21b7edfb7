"""Sharding: the balance beside pytest-split's, the speed of the split, and what workers cost."""

import importlib
import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from benchmarks.harness import PIPELINE, measure, verdict
from pipeline.steps.testing.cases import Case
from pipeline.steps.testing.durations import Durations
from pipeline.steps.testing.sharding import shards

TAILS: dict[str, Callable[[random.Random], float]] = {
    "log-normal": lambda rng: rng.lognormvariate(-2, 1.5),
    "Pareto": lambda rng: rng.paretovariate(1.5) / 20,
}
CONFIG = '[image]\npip = ["build", "setuptools", "pytest"]\n[steps.test]\nkind = "pytest"\ncache = false\n'


class Item(NamedTuple):
    """As much of a pytest item as pytest-split looks at."""

    nodeid: str


def long_tailed(size: int, tail: str, seed: int, *, fixtures: bool = False) -> tuple[list[Case], Durations]:
    """Modules of very different sizes and speeds, in shuffled order, with durations in milliseconds as recorded."""
    rng, cases, durations = random.Random(seed), list[Case](), Durations()
    while len(cases) < size:
        module, scale = f"tests/test_{len(cases)}.py", rng.lognormvariate(0, 1)
        if fixtures and rng.random() < 0.3:
            durations.modules[module] = round(rng.lognormvariate(0, 1), 3)
        for number in range(min(int(rng.lognormvariate(3, 1)) + 1, size - len(cases))):
            cases.append(Case(id=f"{module}::test_case[{number}]", module=module))
            durations.tests[cases[-1].id] = round(scale * TAILS[tail](rng), 3) or 0.001
    rng.shuffle(cases)
    return msgspec.json.decode(msgspec.json.encode(cases), type=list[Case]), durations


def slowest(parts: Iterable[Sequence[str]], durations: Durations) -> int:
    """In milliseconds, with each module's fixtures once for every shard that runs a part of it."""
    return max(
        round(1000 * sum(durations.tests[test] for test in part))
        + round(1000 * sum(durations.modules.get(module, 0) for module in {test.partition("::")[0] for test in part}))
        for part in parts
    )


def balance(algorithms: Any, *, fixtures: bool) -> None:
    over_bound, over_peer = [], []
    for seed, (size, tail) in enumerate((size, tail) for size in (1000, 5000, 20_000) for tail in TAILS):
        cases, durations = long_tailed(size, tail, seed, fixtures=fixtures)
        items = sorted(Item(case.id) for case in cases)
        total = slowest([list(durations.tests)], durations)
        longest = max(durations.tests[case.id] + durations.modules.get(case.module, 0) for case in cases)
        for count in range(2, 33):
            ours = slowest(([case.id for case in part] for part in shards(cases, count, durations)), durations)
            splits = [algorithm.value(count, items, durations.tests) for algorithm in algorithms]
            peer = min(slowest(([item.nodeid for item in g.selected] for g in groups), durations) for groups in splits)
            over_bound.append(ours / max(total / count, 1000 * longest))
            over_peer.append(ours / peer)
    what = f"slowest shard, {len(over_bound)} splits into 2 to 32" + ", with costly module fixtures" * fixtures
    for name, ratios, target in (("the lower bound", over_bound, 1.03), ("pytest-split's better", over_peer, 1)):
        figures = f"over {name}, median {statistics.median(ratios):.4f}, worst {max(ratios):.4f}"
        verdict(what, figures, max(ratios), at_most=target)


def split_speed(algorithms: Any) -> None:
    cases, durations = long_tailed(100_000, "log-normal", 0)
    items = [Item(case.id) for case in cases]

    def seconds(split: Callable[[], object]) -> float:
        began = time.perf_counter()
        split()
        return time.perf_counter() - began

    ours = statistics.median(seconds(lambda: shards(cases, 32, durations)) for _ in range(5))
    peer = statistics.median(
        seconds(lambda: algorithms.least_duration.value(32, items, durations.tests)) for _ in range(5)
    )
    verdict("seconds to split 100,000 tests in 32", f"{ours:.2f} s, pytest-split {peer:.2f} s", ours, at_most=1)


def project(folder: Path, tests: str) -> Path:
    folder.mkdir()
    (folder / "pipeline.toml").write_text(CONFIG)
    (folder / "test_it.py").write_text(f"import time, pytest\n{tests}")
    measure([*PIPELINE, "run", "image-cpu"], folder)
    return folder


def sleeping_workers(folder: Path) -> None:
    rng = random.Random(0)
    naps = [rng.lognormvariate(0, 1) for _ in range(240)]
    naps = [round(nap * 60 / sum(naps), 4) for nap in naps]
    tests = f"@pytest.mark.parametrize('n, nap', enumerate({naps}))\ndef test(n, nap): time.sleep(nap)"
    copies = [project(Path(f"{folder}-{number}"), tests) for number in range(5)]
    for what in ("no durations yet", "durations recorded"):
        times = [measure([*PIPELINE, "run", "test-cpu", "--workers", "4"], copy).seconds for copy in copies]
        figures = f"median {statistics.median(times):.2f} s, worst {max(times):.2f} s, ideal 15 s"
        verdict(f"60 s of sleep on 4 workers, {what}", figures, statistics.median(times) / 15, at_most=1.15)
        for copy in copies:
            shutil.copy(copy / ".pipeline/out/cpu/test/test-durations.json", copy)


def many_tests(folder: Path) -> None:
    project(folder, "@pytest.mark.parametrize('n', range(100_000))\ndef test_with_a_name_of_some_length(n): pass")
    ours = measure([*PIPELINE, "run", "test-cpu", "--workers", "1", "-q"], folder)
    plain = measure([sys.executable, "-m", "pytest", "-q"], folder)
    record = json.loads((folder / ".pipeline/runs/latest/run.json").read_text())
    tests = record["steps"][-1]["findings"]["tests"]["tests"]
    passed = sum([attempt["outcome"] for attempt in test["attempts"]] == ["passed"] for test in tests)
    figures = f"{passed} passed in {ours.seconds:.0f} s and {ours.megabytes:.0f} MB, plain pytest {plain.seconds:.0f} s"
    verdict("share of 100,000 tests run", figures, passed / 100_000, at_least=1)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        install = ["install", "--quiet", "--no-deps", "--target", str(scratch / "peer"), "pytest-split==0.11.0"]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)
        sys.path.append(str(scratch / "peer"))
        algorithms = importlib.import_module("pytest_split.algorithms").Algorithms
        parts: dict[str, Callable[[], None]] = {
            "balance": lambda: balance(algorithms, fixtures=False),
            "fixtures": lambda: balance(algorithms, fixtures=True),
            "speed": lambda: split_speed(algorithms),
            "workers": lambda: sleeping_workers(scratch / "sleeping"),
            "many": lambda: many_tests(scratch / "many"),
        }
        for part in sys.argv[1:] or parts:
            parts[part]()


if __name__ == "__main__":
    main()
