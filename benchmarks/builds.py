"""What a run costs when nothing changed, per step, after one patch's edit, and with a huge upstream or matrix.

python -m benchmarks.builds [cached] [steps] [patch] [scale] [growth]
"""

import itertools
import os
import re
import resource
import runpy
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import docker

from benchmarks.harness import NOX, PIPELINE, Measured, measure, medians, verdict
from tests.support.diffs import diff
from tests.support.projects import REPOSITORY, Project
from tests.support.tools import conda_program


def upstream(folder: Path, files: Mapping[str, str]) -> None:
    """A bare repository with one commit, written without a work tree."""
    subprocess.run(["git", "init", "--quiet", "--bare", "--initial-branch=main", folder], check=True)
    stream = "commit refs/heads/main\ncommitter b <b@example.invalid> 0 +0000\ndata 0\n" + "".join(
        f"M 100644 inline {path}\ndata {len(text)}\n{text}\n" for path, text in files.items()
    )
    subprocess.run(["git", "fast-import", "--quiet"], cwd=folder, input=stream.encode(), check=True)


def run(project: Project, *arguments: str) -> Measured:
    return measure([*PIPELINE, "run", *arguments], project.root, project.env)


def image_of(project: Project) -> str:
    return project.run("image-cpu").step("image-cpu")["image"]


def cached(folder: Path, engine: str) -> None:
    project = Project(folder / "tinyops", folder / "cache").copy_example("tinyops")
    runpy.run_path(str(REPOSITORY / "examples/upstreams.py"))["make_tinymath"](project.root)
    project.write({"noxfile.py": "import pipeline\npipeline.register()\n"})
    empty = Project(folder / "empty", folder / "cache")
    empty.write({"noxfile.py": "import nox\n@nox.session(python=False)\ndef empty(session): pass\n"})
    run(project, "ci-cpu")
    since = time.time()
    ours, theirs = medians(
        lambda: measure([*NOX, "-s", "ci-cpu"], project.root, project.env),
        lambda: measure([*NOX, "-s", "empty"], empty.root),
        rounds=9,
    )
    events = docker.APIClient(engine, version="auto").events(since, time.time(), {"event": "start"}, decode=True)
    started = sum(str(folder) in str(event) for event in events)
    verdict("cached ci-cpu / empty nox session", f"{ours:.2f} s / {theirs:.2f} s", ours / theirs, at_most=2)
    verdict("containers started by cached runs", "from the engine's events", started, at_most=0)


def steps(folder: Path, engine: str) -> None:
    chain = "".join(f'[steps.s{n}]\nrun = "true"\nneeds = {[f"s{n - 1}"] if n else []}\n' for n in range(10))
    workflow = "on: push\njobs:\n  ten:\n    runs-on: ubuntu-latest\n    steps:\n" + '      - run: "true"\n' * 10
    project = Project(folder / "chain", folder / "cache").configure(chain, {".github/workflows/ten.yml": workflow})
    act = [conda_program("act"), "push", f"--platform=ubuntu-latest={image_of(project)}", "--pull=false", "--rm"]
    act += ["--no-cache-server", "--container-daemon-socket=-", "--network=none"]
    env = {"DOCKER_HOST": engine, "ACT_DISABLE_VERSION_CHECK": "1", "XDG_CACHE_HOME": str(folder / "act")}
    ours, theirs = medians(lambda: run(project, "s9-cpu", "--no-cache"), lambda: measure(act, project.root, env))
    verdict("ten true steps / act", f"{ours:.2f} s / {theirs:.2f} s", ours / theirs, at_most=0.3)


def patch(folder: Path, engine: str) -> None:
    def unit(number: int, factor: int = 0) -> str:
        head = "#include <map>\n#include <string>\n#include <vector>\n"
        body = f"  std::map<std::string, int> counts;\n  for (auto& w : words) counts[w] += {factor};\n"
        return f"{head}int f{number}(std::vector<std::string>& words) {{\n{body}  return counts.size();\n}}\n"

    cmake = "cmake_minimum_required(VERSION 3.20)\nproject(u CXX)\nfile(GLOB s *.cpp)\nadd_library(u SHARED ${s})\n"
    upstream(folder / "up.git", {f"f{n}.cpp": unit(n) for n in range(200)} | {"CMakeLists.txt": cmake})
    build = 'cmake -G Ninja -B "$PIPELINE_BUILD"; ninja -C "$PIPELINE_BUILD" -j"$PIPELINE_JOBS"'
    config = f"[sources.up]\nurl = '../up.git'\npatches = 'patches'\n[steps.build]\nworkdir = 'up'\nrun = '{build}'"
    patches = {f"patches/{n:02}.patch": diff(f"f{n}.cpp", unit(n), unit(n, 1)) for n in range(60)}
    project = Project(folder / "plugin", folder / "cache").configure(config, patches)
    run(project, "build-cpu")
    factors = itertools.count(2)

    def edited() -> Measured:
        project.write({"patches/30.patch": diff("f30.cpp", unit(30), unit(30, next(factors)))})
        return run(project, "build-cpu")

    ours = medians(edited)[0]
    subprocess.run(["git", "clone", "--quiet", folder / "up.git", folder / "clone"], check=True)
    script = f"""set -e; cd /work/clone; git reset -q --hard; for p in ../plugin/patches/*; do git apply "$p"; done
        git clean -qfdx; export CCACHE_DISABLE=1 PIPELINE_BUILD=build PIPELINE_JOBS={os.cpu_count()}; {build}"""
    command = (
        f"docker -H {engine} run --rm --network=none -u {os.getuid()} -v {folder}:/work {image_of(project)} bash -c"
    )
    theirs = measure([*shlex.split(command), script]).seconds
    verdict(
        "reset, patch, clean, build / one patch edited", f"{theirs:.1f} s / {ours:.2f} s", theirs / ours, at_least=40
    )


def scale(folder: Path, engine: str) -> None:
    config = (
        "[sources.up]\nurl = '../up.git'\npatches = 'patches'\n[steps.build]\nrun = 'touch $PIPELINE_SOURCE_UP/made'\n"
    )
    config += "[steps.use]\nneeds = ['build']\nsources = []\nrun = 'true'\n[steps.see]\nneeds = ['build']\nrun = 'true'"
    projects, cold = {}, {}
    for count in (200, 20_000, 200_000):
        upstream(folder / f"{count}/up.git", {f"d{n // 200}/f{n}.c": f"int f{n};\n" for n in range(count)})
        project = Project(folder / f"{count}/plugin", folder / f"{count}/cache")
        projects[count] = project.configure(config, {"patches/1.patch": diff("d0/f0.c", "int f0;\n", "int g;\n")})
        image_of(project)
        cold[count] = run(project, "ci-cpu")
    small, large, huge = medians(*(lambda p=project: run(p, "ci-cpu") for project in projects.values()))
    verdict("cached, 20,000 / 200 upstream files", f"{large:.2f} s / {small:.2f} s", large / small, at_most=2)
    verdict("cached, 200,000 / 20,000 upstream files", f"{huge:.2f} s / {large:.2f} s", huge / large, at_most=10)
    slow, quick = cold[200_000].seconds, cold[20_000].seconds
    verdict("from cold, 200,000 / 20,000 upstream files", f"{slow:.1f} s / {quick:.1f} s", slow / quick, at_most=10)
    verdict("driver's peak MB, from cold at 200,000 files", "resident", cold[200_000].megabytes, at_most=300)


def growth(folder: Path, engine: str) -> None:
    def processor_seconds(cells: int) -> float:
        """Of a cached run, which other work on the machine hardly changes."""
        config = f"[targets.cpu]\nmatrix.n = {list(range(cells))}\n"
        config += "".join(f'[steps.s{n}]\ninputs = []\nrun = "true"\n' for n in range(50))
        project = Project(folder / str(cells), folder / "cache").write({"pipeline.toml": config})
        run(project, "ci-cpu", "--runtime=host")
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        output = run(project, "ci-cpu", "--runtime=host").output
        assert len(re.findall(r"(?m)^s\d+-\S+ +cached", output)) == 50 * cells
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    small, large = processor_seconds(4), processor_seconds(40)
    verdict("cached, 2,000 / 200 jobs", f"{large:.2f} s / {small:.2f} s", large / small, at_most=12)


def main() -> None:
    engine = measure([*PIPELINE, "setup", "--bootstrap"]).output.splitlines()[-1].removeprefix("DOCKER_HOST=")
    benchmarks = {each.__name__: each for each in (cached, steps, patch, scale, growth)}
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as folder:
            benchmarks[name](Path(folder), engine)


if __name__ == "__main__":
    main()
