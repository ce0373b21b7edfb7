import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
import yaml

from pipeline.cli import main
from pipeline.runtimes.debian import ensure_installed

SOURCES = Path(__file__).parent / "sources"


@pytest.fixture(scope="session")
def clang():
    """The oldest clang whose bitcode is supported. The step's own, newer one runs in the slow tests."""
    ensure_installed({"clang-14": "clang-14"})
    return "clang-14"


@pytest.fixture(scope="session")
def bitcode(clang, tmp_path_factory):
    """Compiles a file of sources/, or any other, against the stand-in for PyTorch."""

    @cache
    def compile_file(source, *flags):
        output = tmp_path_factory.mktemp("bitcode") / f"{Path(source).stem}.bc"
        language = ["-std=c++17"] if Path(source).suffix == ".cpp" else []
        argv = [clang, *language, "-fPIC", f"-I{SOURCES / 'stand_in'}", "-c", "-emit-llvm", *flags]
        subprocess.run([*argv, SOURCES / source, "-o", output], check=True)
        return output

    return compile_file


@dataclass
class Analysis:
    code: int
    out: str
    err: str

    @property
    def graph(self):
        assert self.code == 0, self.err
        return {entry["name"]: {edge["name"] for edge in entry["depends"]} for entry in yaml.safe_load(self.out)}


@pytest.fixture
def analyze(capfd):
    def run(*arguments):
        capfd.readouterr()
        return Analysis(main(["analyze", *map(str, arguments)]), *capfd.readouterr())

    return run
