"""The static checks beside the tools that they replace: `python -m benchmarks.binaries`."""

import os
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.harness import PIPELINE, measure, medians, verdict

CHECK = [*PIPELINE, "check"]
Command = Sequence[str | Path]

NAMESPACES = ("c10::", "at::", "caffe2::", "torch::")
TYPES = ("std::basic_string<", "std::list", "std::__cxx11::basic_string", "std::__cxx11::list")


def download(requirement: str, folder: Path) -> Path:
    target = folder / requirement
    subprocess.run([sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", target, requirement], check=True)
    return next(target.glob("*.whl"))


def extract(wheel: Path, name: str) -> Path:
    with zipfile.ZipFile(wheel) as opened:
        member = next(member for member in opened.namelist() if member.endswith(f"/{name}"))
        file = Path(opened.extract(member, wheel.parent))
    file.chmod(0o755)
    return file


def shell_method(library: Path) -> Command:
    """One pass of nm, c++filt and grep for each pair of namespace and type."""
    passes = (f"nm \"$0\" | c++filt | grep ' {space}.*{kind}' | wc -l" for space, kind in product(NAMESPACES, TYPES))
    return ["bash", "-c", "\n".join(passes), library]


def peak_heap(command: Command) -> float:
    """The most anonymous memory, in MB, that the command and its children held at once. Mapped files are not heap."""
    process, peak = subprocess.Popen(command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(OSError, IndexError):  # A process ended while it was read.
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            statuses = [Path(f"/proc/{pid}/status").read_text() for pid in (process.pid, *children)]
            peak = max(peak, sum(int(status.partition("RssAnon:")[2].split()[0]) for status in statuses))
        time.sleep(0.002)
    return peak / 1024


def compare(what: str, ours: Command, peer_name: str, peer: Command, *, at_least: float, rounds: int) -> None:
    measure(ours)  # Both start with the file in the page cache.
    mine, theirs = medians(partial(measure, ours), partial(measure, peer), rounds=rounds)
    verdict(f"{what}, times faster", f"{mine:.2f} s, {peer_name} {theirs:.1f} s", theirs / mine, at_least=at_least)
    verdict(f"{what}, heap", "MB at the peak", peak_heap(ours), at_most=500)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        torch = download("torch==2.13.0", Path(scratch))
        libtorch = extract(torch, "libtorch_cpu.so")
        cublas = extract(download("nvidia-cublas==13.0.2.14", Path(scratch)), "libcublasLt.so.13")
        cuobjdump = extract(download("nvidia-cuda-cuobjdump==13.*", Path(scratch)), "cuobjdump")
        os.sync()

        abi = [*CHECK, libtorch, "--profile", "pytorch", "--only", "cxx-abi"]
        compare("cxx-abi of libtorch_cpu.so", abi, "nm and c++filt", shell_method(libtorch), at_least=100, rounds=1)
        everything = [*CHECK, torch, "--profile", "pytorch", "--static"]
        auditwheel = [sys.executable, "-m", "auditwheel", "show", torch]
        compare("static checks of the torch wheel", everything, "auditwheel show", auditwheel, at_least=20, rounds=1)
        what = f"gpu-archs of {cublas.name} ({cublas.stat().st_size / 1e6:.0f} MB)"
        archs = [*CHECK, cublas, "--only", "gpu-archs"]
        compare(what, archs, "cuobjdump --list-elf", [cuobjdump, "--list-elf", cublas], at_least=30, rounds=5)


if __name__ == "__main__":
    main()
