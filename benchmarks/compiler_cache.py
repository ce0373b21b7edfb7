"""A hit beside ccache's direct hit, a miss beside the bare compile, and a real extension's rebuild beside `pip wheel`.

python -m benchmarks.compiler_cache [torch] [cuda] [extension] [--rounds N] [--runtime NAME]
"""

import argparse
import itertools
import json
import tempfile
import zipfile
from pathlib import Path

from benchmarks.binaries import download
from benchmarks.harness import PIPELINE, Measured, measure, medians, verdict
from tests.support.projects import Project
from tests.support.sdists import unpack_sdist
from tests.support.tools import conda_program

TORCH_IMAGE = '[image]\npip = ["torch==2.13.0", "setuptools"]\n'
TORCH_SOURCE = "#include <torch/all.h>\ntorch::Tensor twice(torch::Tensor x) { return x + x; }\n"
CUDA_SOURCE = """
    #include <thrust/device_vector.h>
    #include <thrust/reduce.h>
    float sum(thrust::device_vector<float> &x) { return thrust::reduce(x.begin(), x.end()); }
"""
TIMER = """
    import contextlib, ctypes, json, os, resource, statistics, subprocess, sys, time

    ctypes.CDLL(None).prctl(36, 1)  # PR_SET_CHILD_SUBREAPER, so that the tracer's processor time counts too.
    rounds, command, ours = int(sys.argv[1]), sys.argv[2:], dict(os.environ)
    bare = {name: value for name, value in ours.items() if name != "LD_AUDIT" and not name.startswith("CCACHE_")}
    bare["PATH"] = bare["PATH"].replace("/usr/lib/ccache:", "")
    peer = {**bare, **dict.fromkeys(("CCACHE_DIR", "CCACHE_TEMPDIR"), os.environ["PIPELINE_ROOT"] + "/scratch/peer")}
    ccache = os.environ["PIPELINE_MOUNT_CCACHE"] + "/bin/ccache"

    def seconds(command, env):
        began, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(command, env=env, check=True)
        wall = time.perf_counter() - began
        time.sleep(0.2)  # The tracer ends just after the compiler.
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        return wall, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used

    def medians(rounds):
        return [[statistics.median(each) for each in zip(*column)] for column in zip(*rounds)]

    time.sleep(3)  # Neither cache trusts the times of a file that was just written.
    subprocess.run([ccache, *command], env=peer, check=True)
    seconds(["cc", "-c", "empty.c"], ours)  # Builds the cache's programs, once for a workspace.
    misses = medians([(seconds([*command, f"-DROUND={n}"], ours), seconds(command, bare)) for n in range(rounds)])
    hits = medians([(seconds([*command, "-DROUND=0"], ours), seconds([ccache, *command], peer)) for _ in range(21)])
    assert "direct_cache_hit\\t21\\n" in subprocess.check_output([ccache, "--print-stats"], env=peer, text=True)
    json.dump([hits, misses], open(os.environ["PIPELINE_OUT"] + "/seconds.json", "w"))
"""


def one_file(folder: Path, options: argparse.Namespace, config: str, command: str, files: dict[str, str]) -> None:
    """`config` ends inside the table of the step."""
    ccache = conda_program("ccache")
    config += f"mounts.ccache = '{ccache.parents[1]}'\nrun = 'python timer.py {options.rounds} {command}'"
    project = Project(folder / "project", folder / "cache").configure(
        config, {"timer.py": TIMER, "empty.c": "", **files}
    )
    counts = project.run("build-it", f"--runtime={options.runtime}").step("build-it")["ccache"]
    assert counts == [21, options.rounds + 1], counts
    hits, misses = json.loads((project.out("build", "it") / "seconds.json").read_text())
    peer = measure([ccache, "--version"]).output.splitlines()[0]
    for what, (ours, theirs), most in ((f"hit / direct hit of {peer}", hits, 3), ("miss / bare compile", misses, 1.03)):
        for clock, one, other in zip(("wall", "processor"), ours, theirs, strict=True):
            verdict(f"{next(iter(files))}: {what}, {clock}", f"{one:.3f} s / {other:.3f} s", one / other, at_most=most)


def torch(folder: Path, options: argparse.Namespace) -> None:
    with zipfile.ZipFile(download("torch==2.13.0", folder)) as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if name.startswith("torch/include/")])
    config = f"[image]\n[targets.it]\ndevice = 'cpu'\n[steps.build]\nmounts.torch = '{folder}/torch/include'\n"
    includes = "-I$PIPELINE_MOUNT_TORCH -I$PIPELINE_MOUNT_TORCH/torch/csrc/api/include"
    one_file(folder, options, config, f"c++ -std=c++20 -O2 -fPIC {includes} -c torch.cpp", {"torch.cpp": TORCH_SOURCE})


def cuda(folder: Path, options: argparse.Namespace) -> None:
    command = "nvcc -O2 -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90 -c thrust.cu"
    config = "[image]\n[targets.it]\ndevice = 'cuda'\narchs = [80, 90]\n[steps.build]\n"
    one_file(folder, options, config, command, {"thrust.cu": CUDA_SOURCE})


def extension(folder: Path, options: argparse.Namespace) -> None:
    plain = """
        unset LD_AUDIT CCACHE_PREFIX; export CCACHE_DISABLE=1 TIMEFORMAT=%R
        { time pip wheel --no-build-isolation --no-deps -w $PIPELINE_OUT . 2>&1; } 2>$PIPELINE_OUT/s
    """
    config = f"{TORCH_IMAGE}[steps.build]\nkind = 'wheel'\n[steps.plain]\nrun = '''{plain}'''"
    unpack_sdist("torch-spline-conv", "1.2.2", folder / "project")
    project, numbers = Project(folder / "project", folder / "cache").configure(config), itertools.count()
    runtime = f"--runtime={options.runtime}"
    project.run("build-cpu", runtime)
    project.run("plain-cpu", runtime)  # By itself, so that it has the whole machine.
    theirs = float((project.out("plain") / "s").read_text())

    def rebuild() -> Measured:
        project.write({"torch_spline_conv/edited.py": f"NUMBER = {next(numbers)}\n"})
        measured = measure([*PIPELINE, "run", "build-cpu", runtime], project.root, project.env)
        assert "clean; ccache 5/5 hits" in measured.output, measured.output
        return measured

    ours = medians(rebuild, rounds=options.rounds)[0]
    verdict("pip wheel / rebuild", f"{theirs:.1f} s / {ours:.2f} s", theirs / ours, at_least=25)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--runtime", default="docker")
    arguments = parser.parse_args()
    measure([*PIPELINE, "setup", "--bootstrap"])
    benchmarks = {each.__name__: each for each in (torch, cuda, extension)}
    for name in arguments.names or benchmarks:
        with tempfile.TemporaryDirectory() as folder:
            benchmarks[name](Path(folder), arguments)


if __name__ == "__main__":
    main()
