"""Operator analysis beside the clang that makes its input, and at ten times the size.

Times are processor seconds of whole commands, one at a time. Each analysis must give the expected graph.
"""

import resource
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.harness import PIPELINE, Measured, measure, verdict
from benchmarks.opdeps_program import generate
from pipeline.steps.analyze import formats

CLANG = "clang++-19"
EXAMPLE = Path(__file__).parents[1] / "examples/torch-extension"
OPERATORS = 100
"""In a generated file."""
ROUNDS = 7
LINEAR = 1.1
"""The cost may grow this many times as much as the bitcode does: a tenth is allowed for noise."""


@dataclass
class Case:
    name: str
    clang_seconds: float
    bitcode_bytes: int
    arguments: list[str | Path]


def run(command: Sequence[str | Path]) -> Measured:
    def spent() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = spent()
    measured = measure(command)
    return replace(measured, seconds=spent() - before)


def install(folder: Path) -> list[str]:
    """Returns the command that compiles against PyTorch."""
    if not shutil.which(CLANG):
        subprocess.run(["apt-get", "-qq", "update"], check=True)
        subprocess.run(["apt-get", "-qq", "install", "-y", "--no-install-recommends", "clang-19"], check=True)
    measure([sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "-t", folder, "torch==2.13.0"])
    includes = [f"-I{folder}/torch/include", f"-I{sysconfig.get_path('include')}"]
    return [CLANG, "-std=c++20", "-fPIC", "-w", *includes, "-c", "-emit-llvm"]


def compiled(name: str, clang: list[str], sources: Sequence[Path], expected: Path, folder: Path) -> Case:
    folder.mkdir(exist_ok=True)
    bitcode = {source: folder / f"{source.stem}.bc" for source in sorted(sources)}
    seconds = sum(run([*clang, source, "-o", output]).seconds for source, output in bitcode.items())
    flags = ["--root=^sigops::api::", "--strict", "--expected", expected, "--output", folder / "deps.yaml"]
    return Case(name, seconds, sum(file.stat().st_size for file in bitcode.values()), [*bitcode.values(), *flags])


def example(level: str, clang: list[str], scratch: Path) -> Case:
    sources, expected = list(EXAMPLE.glob("csrc/*.cpp")), EXAMPLE / "expected-deps.yaml"
    return compiled(f"the example at {level}", [*clang, level], sources, expected, scratch / level)


def generated(files: int, operators: int, clang: list[str], scratch: Path) -> Case:
    program, folder = generate(files, operators), scratch / f"{files}x{operators}"
    folder.mkdir()
    for name, text in program.sources.items():
        (folder / name).write_text(text)
    graph = {operator: {name: [] for name in names} for operator, names in program.graph.items()}
    (expected := folder / "expected.yaml").write_text(formats.to_yaml(graph))
    name = f"{files} x {operators} generated operators at -O0"
    return compiled(name, [*clang, "-O0"], list(folder.glob("*.cpp")), expected, folder)


def analyses(cases: Sequence[Case]) -> list[Measured]:
    """The median run of each. They take turns, so that a busy spell hits all alike."""
    rounds = [[run([*PIPELINE, "analyze", *case.arguments]) for case in cases] for _ in range(ROUNDS)]
    return [sorted(runs, key=lambda each: each.seconds)[ROUNDS // 2] for runs in zip(*rounds, strict=True)]


def factor(least: float, small: float, large: float) -> float:
    """What one operator costs, which is mostly starting Python and LLVM, is taken off: it would hide the growth."""
    return (large - least) / (small - least)


def growth(what: str, *runs: tuple[Case, Measured]) -> None:
    """Beside that of the bitcode, since ten times the operators make more than ten times as much of it."""
    size = factor(*(case.bitcode_bytes for case, _ in runs))
    for name, field in (("time", "seconds"), ("memory", "megabytes")):
        cost = factor(*(getattr(analysis, field) for _, analysis in runs))
        verdict(f"{name} for {what}", f"{cost:.1f} times / {size:.1f} times the bitcode", cost / size, at_most=LINEAR)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        clang = install(scratch)
        sizes = ((1, 1), (1, OPERATORS), (10, OPERATORS), (1, 10 * OPERATORS))
        cases = [example(level, clang, scratch) for level in ("-O0", "-O2")]
        cases += [generated(*size, clang, scratch) for size in sizes]
        runs = list(zip(cases, analyses(cases), strict=True))
    for case, analysis in runs:
        figures = f"analysis {analysis.seconds:.2f} s, {analysis.megabytes:.0f} MB / clang {case.clang_seconds:.1f} s"
        verdict(case.name, figures, analysis.seconds / case.clang_seconds, at_most=0.25)
    least, small, many_files, large_file = runs[-len(sizes) :]
    growth("ten times the files", least, small, many_files)
    growth("ten times the operators in one file", least, small, large_file)


if __name__ == "__main__":
    main()
