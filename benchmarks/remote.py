"""What a second machine gains from the remote cache, and how much disk steps take for an upstream that they read."""

import argparse
import json
import random
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.builds import image_of, upstream
from benchmarks.harness import PIPELINE, measure, medians, verdict
from pipeline.runtimes.daemon import Daemon
from tests.remote.support import DATED_CONFIG, DATED_FILES
from tests.support.diffs import diff
from tests.support.disks import unmount_engine_data
from tests.support.projects import Project, commit, git
from tests.support.s3 import s3_server
from tests.wheel.test_build_record import recorded

BUILD = """
[cache]
remote-images = "none"

[sources.up]
url = "../up.git"
patches = "patches"

[steps.build]
workdir = "up"
run = '''
cmake -G Ninja -B "$PIPELINE_BUILD"
ninja -C "$PIPELINE_BUILD" -j"$PIPELINE_JOBS"
cp "$PIPELINE_BUILD/libu.so" "$PIPELINE_OUT"
'''
"""
READ = "run = 'find $PIPELINE_SOURCE_UP -name \"*.c\" -exec cat {} + | cksum > $PIPELINE_OUT/sum'"
OFF = {"PIPELINE_REMOTE_CACHE": "off"}


def unit(number: int, factor: int = 0) -> str:
    head = "#include <map>\n#include <string>\n#include <vector>\n"
    body = f"  std::map<std::string, int> counts;\n  for (auto& w : words) counts[w] += {factor};\n"
    return f"{head}int f{number}(std::vector<std::string>& words) {{\n{body}  return counts.size();\n}}\n"


def machines(folder: Path, files: int) -> None:
    cmake = "cmake_minimum_required(VERSION 3.20)\nproject(u CXX)\nfile(GLOB s *.cpp)\nadd_library(u SHARED ${s})\n"
    upstream(folder / "up.git", {f"f{n}.cpp": unit(n) for n in range(files)} | {"CMakeLists.txt": cmake})
    patches = {f"patches/{n:02}.patch": diff(f"f{n}.cpp", unit(n), unit(n, 1)) for n in range(files * 3 // 10)}
    commit(Project(folder / "origin", folder / "unused").configure(BUILD, patches).root)
    with s3_server(folder / "s3") as s3:

        def machine() -> Project:
            """A new clone with an empty cache."""
            git(folder, "clone", "origin", root := tempfile.mkdtemp(dir=folder))
            return Project(root, f"{root}-cache", s3.env("benchmark"))

        def build(project: Project, *flags: str, env: dict[str, str] | None = None):
            return measure([*PIPELINE, "run", "build-cpu", *flags], project.root, project.env | (env or {}))

        def library(project: Project) -> bytes:
            return (project.out("build") / "libu.so").read_bytes()

        def fetched():
            measured = build(second := machine())
            assert "from the remote cache" in measured.output, measured.output
            assert library(second) == library(first)
            return measured

        image_of(machine())
        cold = build(first := machine(), env=OFF).seconds
        build(first, "--no-cache", "--push-cache")
        warm = medians(fetched)[0]
        verdict("building it / a second machine", f"{cold:.1f} s / {warm:.2f} s", cold / warm, at_least=20)

        edit = {"patches/00.patch": diff("f0.cpp", unit(0), unit(0, 2))}
        seconds = build(edited := machine().write(edit)).seconds
        record = recorded(edited)
        compiles = {Path(each["sources"][0]).name: each for each in record["compiles"] if each.get("sources")}
        misses = sum(not compiles[f"f{n}.cpp"].get("cached") for n in range(files))  # Without CMake's own trials.
        build(first.write(edit), env=OFF)
        assert library(edited) == library(first)
        figures = f"{files - misses} hits, {seconds:.1f} s / {cold:.1f} s for building it"
        verdict("files that a second machine compiles after one edit", figures, misses, at_most=1)


@contextmanager
def empty_engine(folder: Path) -> Iterator[str]:
    (daemon := Daemon(folder)).start()
    try:
        yield daemon.host
    finally:
        daemon.stop()
        unmount_engine_data(daemon)


def image(folder: Path, files: int) -> None:
    """It needs root. The step does next to nothing, so the times are those of getting the image."""
    commit(Project(folder / "origin", folder / "unused").configure(DATED_CONFIG, DATED_FILES).root)
    with s3_server(folder / "s3") as s3, empty_engine(folder / "a") as first, empty_engine(folder / "b") as second:

        def machine(name: str, host: str) -> Project:
            git(folder, "clone", "origin", name)
            return Project(folder / name, folder / f"{name}-cache", s3.env("benchmark") | {"DOCKER_HOST": host})

        def seconds(project: Project, *arguments: str) -> float:
            return measure([*PIPELINE, *arguments], project.root, project.env).seconds

        ci, laptop = machine("ci", first), machine("laptop", second)
        base, built = seconds(ci, "setup", "--bootstrap"), seconds(ci, "run", "build-cpu")
        pushed, fetched = seconds(ci, "run", "build-cpu", "--push-cache"), seconds(laptop, "run", "build-cpu")
        steps = json.loads((laptop.root / ".pipeline/runs/latest/run.json").read_text())["steps"]
        assert [(step["status"], step["remote"]) for step in steps] == [("cached", "fetched")] * 2, steps
        assert (laptop.out("build") / "version").read_text() == (ci.out("build") / "version").read_text()
        size = sum(each["size"] for each in s3.client("benchmark").list("layers").collect())
        figures = f"{fetched:.0f} s / {base:.0f} s + {built:.0f} s. Pushing {size / 1e6:.0f} MB took {pushed:.0f} s"
        verdict("a second machine / building the base and the image", figures, fetched / (base + built), at_most=1)


def kilobytes(*paths: Path) -> int:
    """It ignores du's complaints about files that a running step has just removed."""
    return int(subprocess.run(["du", "-skc", *paths], capture_output=True).stdout.split()[-2])


def disk(folder: Path, files: int) -> None:
    chance = random.Random(1)
    words = [f"name_{chance.getrandbits(24):x}" for _ in range(2000)]

    def source() -> str:
        return "".join("  const int {} = {}({});\n".format(*chance.choices(words, k=3)) for _ in range(500))

    upstream(folder / "up.git", {f"d{n // 100}/f{n}.c": source() for n in range(files * 20)})
    git(folder, "clone", "up.git", "plain")
    plain = kilobytes(*(folder / "plain").glob("d*"))
    steps = "".join(f"[steps.{name}]\n{READ}\n" for name in ("lint", "count", "search"))
    config = f"[sources.up]\nurl = '../up.git'\n[targets.a]\n[targets.b]\n{steps}"
    project = Project(folder / "project", folder / "cache", OFF).configure(config)
    folders, peak = (project.root / ".pipeline", project.cache), 0
    with project.start("run", "ci-a", "ci-b", stdout=subprocess.DEVNULL) as running:
        while running.poll() is None:
            peak = max(peak, kilobytes(*folders))
            time.sleep(0.1)
    assert running.returncode == 0
    assert len({file.read_text() for file in project.root.glob(".pipeline/out/*/*/sum")}) == 1
    used = kilobytes(*folders)
    figures = f"{used / 1000:.0f} MB / {plain / 1000:.0f} MB, and {peak / 1000:.0f} MB at the peak"
    verdict("disk after 6 steps / the upstream", figures, used / plain, at_most=2.5)


def main() -> None:
    benchmarks = {each.__name__: each for each in (machines, image, disk)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="machines|image|disk", help="default: all")
    parser.add_argument("--files", type=int, default=200, help="how many are compiled. `disk` has 20 times as many")
    arguments = parser.parse_args()
    measure([*PIPELINE, "setup", "--bootstrap"])
    for name in arguments.names or benchmarks:
        with tempfile.TemporaryDirectory() as folder:
            benchmarks[name](Path(folder), arguments.files)


if __name__ == "__main__":
    main()
