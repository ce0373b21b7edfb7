"""Operator analysis beside the clang that makes its input, and at ten times the size."""

import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import PIPELINE, Measured, measure, verdict
from benchmarks.opdeps_program import generate
from pipeline.opdeps import formats

CLANG = "clang++-19"
EXAMPLE = Path(__file__).parents[1] / "examples/torch-extension"
OPERATORS = 100
"""In a generated file."""
LINEAR = 11
"""Ten times the size may cost this many times as much: a tenth is allowed for noise."""


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not shutil.which(CLANG):
            subprocess.run(["apt-get", "-qq", "update"], check=True)
            subprocess.run(["apt-get", "-qq", "install", "-y", "--no-install-recommends", "clang-19"], check=True)
        measure([sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "-t", folder, "torch==2.13.0"])

    def compile(self, sources: Sequence[Path], level: str) -> tuple[float, list[Path]]:
        """One file after the other, as the analysis uses one core too."""
        outputs = Path(tempfile.mkdtemp(dir=self.folder))
        flags = [
            "-std=c++20",
            level,
            "-fPIC",
            "-w",
            f"-I{self.folder}/torch/include",
            f"-I{sysconfig.get_path('include')}",
        ]
        bitcode = [outputs / f"{source.stem}.bc" for source in sources]
        runs = [
            measure([CLANG, *flags, "-c", "-emit-llvm", source, "-o", output])
            for source, output in zip(sources, bitcode, strict=True)
        ]
        return sum(run.seconds for run in runs), bitcode

    def analyze(self, bitcode: Sequence[Path], *flags: str | Path) -> Measured:
        """The fastest of three runs of the whole command. It fails unless the graph is the expected one."""
        command = [*PIPELINE, "analyze", *bitcode, "--strict", "--output", self.folder / "deps.yaml", *flags]
        return min((measure(command) for _ in range(3)), key=lambda run: run.seconds)

    def example(self, level: str) -> None:
        seconds, bitcode = self.compile(sorted(EXAMPLE.glob("csrc/*.cpp")), level)
        analysis = self.analyze(bitcode, "--root=^sigops::api::", "--expected", EXAMPLE / "expected-deps.yaml")
        _beside_clang(f"the example at {level}", analysis, seconds)

    def generated(self, files: int, operators: int) -> Measured:
        program, folder = generate(files, operators), Path(tempfile.mkdtemp(dir=self.folder))
        for name, text in program.sources.items():
            (folder / name).write_text(text)
        graph = {operator: {name: [] for name in names} for operator, names in program.graph.items()}
        (folder / "expected.yaml").write_text(formats.to_yaml(graph))
        seconds, bitcode = self.compile(sorted(folder.glob("*.cpp")), "-O0")
        analysis = self.analyze(bitcode, "--expected", folder / "expected.yaml")
        _beside_clang(f"{files} x {operators} generated operators at -O0", analysis, seconds)
        return analysis


def _beside_clang(what: str, analysis: Measured, clang: float) -> None:
    figures = f"analysis {analysis.seconds:.2f} s, {analysis.megabytes:.0f} MB / clang {clang:.1f} s"
    verdict(what, figures, analysis.seconds / clang, at_most=0.25)


def _growth(what: str, least: Measured, small: Measured, large: Measured) -> None:
    """What one operator costs, which is mostly starting Python and LLVM, is taken off: it would hide the growth."""
    for name, unit in (("seconds", "s"), ("megabytes", "MB")):
        fixed, once, tenfold = (getattr(run, name) for run in (least, small, large))
        figures = f"({tenfold:.2f} - {fixed:.2f}) {unit} / ({once:.2f} - {fixed:.2f}) {unit}"
        verdict(f"{name} for {what}", figures, (tenfold - fixed) / (once - fixed), at_most=LINEAR)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        for level in ("-O0", "-O2"):
            bench.example(level)
        least, small = bench.generated(1, 1), bench.generated(1, OPERATORS)
        _growth("ten times the files", least, small, bench.generated(10, OPERATORS))
        _growth("a file of ten times the size", least, small, bench.generated(1, 10 * OPERATORS))


if __name__ == "__main__":
    main()
