"""The checks on 50 popular wheels, beside auditwheel, abi3audit, readelf and macholib."""

import argparse
import importlib.machinery
import json
import re
import shutil
import subprocess
import sys
import tempfile
import venv
import zipfile
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from macholib import mach_o
from macholib.MachO import MachO
from packaging.utils import parse_wheel_filename

from benchmarks.harness import PIPELINE, verdict

GLIBC = [f"manylinux{version}_x86_64" for version in ("_2_28", "_2_27", "_2_24", "2014", "2010", "1")]
GROUPS = {
    "glibc": (
        GLIBC,
        "numpy==2.3.5 scipy==1.16.3 pandas==2.3.3 pillow==11.3.0 lxml==6.0.2 cryptography==46.0.3 grpcio==1.76.0 "
        "pydantic-core==2.41.5 pyarrow==22.0.0 psycopg2-binary==2.9.11 h5py==3.15.1 scikit-learn==1.7.2 ruff==0.14.5 "
        "tokenizers==0.22.1 onnxruntime==1.23.2 lightgbm==4.6.0 psutil==7.1.3 ninja==1.13.0 pyzmq==27.1.0 "
        "opencv-python-headless==4.12.0.88",
    ),
    "musl": (
        ["musllinux_1_2_x86_64", "musllinux_1_1_x86_64"],
        "numpy==2.3.5 pillow==11.3.0 cryptography==46.0.3 lxml==6.0.2 pyyaml==6.0.3 aiohttp==3.13.2 ruff==0.14.5",
    ),
    "aarch64": (
        [platform.replace("x86_64", "aarch64") for platform in GLIBC],
        "numpy==2.3.5 pillow==11.3.0 cryptography==46.0.3 protobuf==6.33.1 sentencepiece==0.2.1 safetensors==0.6.2 "
        "torchvision==0.24.1 shapely==2.1.2",
    ),
    "macos": (
        ["macosx_14_0_arm64"],
        "numpy==2.3.5 pillow==11.3.0 cryptography==46.0.3 lightgbm==4.6.0 matplotlib==3.10.7 torchvision==0.24.1 "
        "bcrypt==5.0.0",
    ),
    "cuda": (
        GLIBC,
        "torchvision==0.24.1 torchaudio==2.9.1 bitsandbytes==0.48.2 xformers==0.0.32.post2 cupy-cuda12x==13.6.0 "
        "nvidia-cuda-runtime-cu12==12.8.90 nvidia-curand-cu12==10.3.9.90 torchao==0.14.1",
    ),
}
EXCUSED = ("dependency", "driver", "allowed", "preloaded")
"""Where a library may come from although auditwheel calls it external."""
_OLD_TAGS = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}
_LOAD = """
import importlib.metadata, sys
own = importlib.metadata.distribution(sys.argv[1])
for module in {file.parts[0] for file in own.files if file.parts[1:] == ("__init__.py",)}:
    __import__(module)
for point in own.entry_points.select(group="console_scripts"):
    point.load()
assert sys.float_info.min / 2 > 0
"""


def version_of(tag: str) -> tuple[int, ...]:
    numbers = re.match(r"[a-z]+_(\d+)_(\d+)_", tag)
    return tuple(map(int, numbers.groups())) if numbers else _OLD_TAGS.get(tag.partition("_")[0], (99,))


class Peers:
    """What other tools say about one wheel."""

    def __init__(self, wheel: Path, scratch: Path, abi3audit: Path) -> None:
        self.wheel, self.scratch, self.abi3audit = wheel, scratch, abi3audit
        self.tags = parse_wheel_filename(wheel.name)[3]
        self.promised = min(version_of(tag.platform) for tag in self.tags)
        self.is_macos = "macosx" in wheel.name

    @cached_property
    def auditwheel(self) -> dict[str, Any]:
        command = [sys.executable, "-m", "auditwheel", "show", "--json", self.wheel]
        return dict(json.loads(subprocess.run(command, capture_output=True, check=True).stdout))

    @cached_property
    def breaks_stable_abi(self) -> bool:
        if not any(tag.abi == "abi3" for tag in self.tags):
            return False
        report = json.loads(subprocess.run([self.abi3audit, "--report", self.wheel], capture_output=True).stdout)
        modules = [module["result"] for module in report["specs"][str(self.wheel)]["wheel"]]
        return not all(module["is_abi3"] and module["is_abi3_baseline_compatible"] for module in modules)

    @property
    def breaks_tag(self) -> bool:
        found = self.auditwheel
        return version_of(found["sym_tag"]) > self.promised or found["pyfpe"] or found["unsupported_isa"]

    def file(self, name: str) -> str:
        with zipfile.ZipFile(self.wheel) as opened:
            return opened.extract(name, self.scratch)

    def commands(self, name: str, *kinds: int) -> list[tuple[Any, str]]:
        """A Mach-O file's load commands of these kinds, each with its text."""
        found = (command for header in MachO(self.file(name)).headers for command in header.commands)
        return [(body, bytes(text).rstrip(b"\0").decode("latin-1")) for head, body, text in found if head.cmd in kinds]

    def confirms(self, check: str, fault: str) -> bool:
        name, *words = (word.rstrip(":,") for word in fault.split())
        match check, self.is_macos:
            case "copies", _:
                with zipfile.ZipFile(self.wheel) as opened:
                    return len({opened.read(each) for each in fault.partition(" are copies")[0].split(", ")}) == 1
            case "stable-abi", _:
                return self.breaks_stable_abi
            case "dependencies", False:
                return words[1] in self.auditwheel["external_libs"]
            case "dependencies", True:
                held = {Path(member).name for member in zipfile.ZipFile(self.wheel).namelist()}
                needed = {text for _, text in self.commands(name, mach_o.LC_LOAD_DYLIB)}
                return words[1] in needed and Path(words[1]).name not in held
            case "platform-tag", False:
                listed = subprocess.check_output(["readelf", "--version-info", self.file(name)], text=True)
                return self.breaks_tag and f"Name: {words[1]} " in listed
            case "platform-tag", True:
                stated = self.commands(name, mach_o.LC_BUILD_VERSION, mach_o.LC_VERSION_MIN_MACOSX)
                numbers = [int(body.minos if hasattr(body, "minos") else body.version) for body, _ in stated]
                wanted = tuple(map(int, words[2].split(".")))
                return wanted > self.promised and wanted in {(n >> 16, n >> 8 & 0xFF) for n in numbers}
            case "rpath", False:
                listed = subprocess.check_output(["readelf", "--dynamic", self.file(name)], text=True)
                entries = [entry for line in re.findall(r"path: \[(.*)\]", listed) for entry in line.split(":")]
                return words[0] in entries and not Path(words[0]).exists()
            case "rpath", True:
                return words[0] in {text for _, text in self.commands(name, mach_o.LC_RPATH)}
            case "format", False if "imports it" in fault:  # pip took this wheel for 3.11. Ask that Python's importer.
                suffix = "." + Path(name).name.partition(".")[2]
                return sys.version_info[:2] == (3, 11) and suffix not in importlib.machinery.EXTENSION_SUFFIXES
        return False

    def mentions(self, library: str) -> bool:
        """Whether any licence file has the library's name, by unzip and grep."""
        word = re.split(r"[-.]", Path(library).name)[0].removeprefix("lib")
        texts = subprocess.run(["unzip", "-pC", self.wheel, "*licen[sc]e*", "*copying*"], capture_output=True).stdout
        return subprocess.run(["grep", "-qiwE", f"(lib)?{re.escape(word)}"], input=texts).returncode == 0

    def fails_to_load(self) -> bool:
        """Whether a plain installation's entry points fail, or its imports turn on flush-to-zero."""
        venv.create(self.scratch / "venv")
        python, name = self.scratch / "venv/bin/python", self.wheel.name.partition("-")[0]
        pip = [sys.executable, "-m", "pip", "--python", python, "install", "-qq", "--no-compile", self.wheel]
        subprocess.run(pip, check=True)
        return subprocess.run([python, "-I", "-c", _LOAD, name]).returncode != 0

    def missed(self, checks: dict[str, Any]) -> Iterator[str]:
        failed = {name for name, result in checks.items() if result["status"] == "failed"}
        if self.breaks_stable_abi and "stable-abi" not in failed:
            yield "abi3audit refuses it"
        if self.is_macos:
            return
        faults = " ".join(checks["dependencies"]["facts"].get("faults", []))
        # auditwheel adds the symbols of this machine's copy of a library that the wheel lacks. We report the library.
        follows = any(path and f"needs {name}," in faults for name, path in self.auditwheel["external_libs"].items())
        if self.breaks_tag and "platform-tag" not in failed and not follows:
            yield f"auditwheel finds that its symbols need {self.auditwheel['sym_tag']}"
        for library in self.auditwheel["external_libs"]:
            origins = {
                needs[library] for needs in checks["dependencies"]["facts"]["needs"].values() if library in needs
            }
            is_excused = bool(origins) and all(origin.startswith(EXCUSED) for origin in origins)
            if not is_excused and f"needs {library}," not in faults:
                yield f"auditwheel finds that it needs {library}, whose origin we give as {sorted(origins)}"


def download(group: str, folder: Path) -> list[Path]:
    platforms, requirements = GROUPS[group]
    flags = [
        "-qq",
        "--no-deps",
        "--only-binary=:all:",
        "--python-version=3.11",
        *(f"--platform={p}" for p in platforms),
    ]
    subprocess.run([sys.executable, "-m", "pip", "download", *flags, "-d", folder, *requirements.split()], check=True)
    return sorted(folder.glob("*.whl"))


def judge(peers: Peers) -> Counter[str]:
    done = subprocess.run([*PIPELINE, "check", "--static", "--json", peers.wheel], capture_output=True)
    checks = {result["name"]: result for result in json.loads(done.stdout)["checks"]}
    faults = [(name, fault) for name, result in checks.items() for fault in result["facts"].get("faults", [])]
    assert done.returncode == bool(faults), done.stderr
    doubted = [fault for name, fault in faults if not peers.confirms(name, fault)]
    missed = list(peers.missed(checks))
    unnamed = checks["licenses"]["facts"].get("unnamed", []) if "licenses" in checks else []
    doubted += [f"no licence names {library}" for library in unnamed if peers.mentions(library)]
    print("failed" if faults else "passed", peers.wheel.name, *dict.fromkeys(name for name, _ in faults), flush=True)
    if unnamed:
        print("    no licence names", *(Path(library).name for library in unnamed), flush=True)
    for line in (*(f"not confirmed: {fault}" for fault in doubted), *(f"missed: {fault}" for fault in missed)):
        print("   ", line, flush=True)
    return Counter(wheels=1, failed=bool(faults), faults=len(faults), doubted=len(doubted), missed=len(missed))


def judge_loading(peers: Peers) -> Counter[str]:
    command = [*PIPELINE, "check", "--runtime=host", "--only=entry-points,float-mode", "--json", peers.wheel]
    checks = json.loads(subprocess.run(command, capture_output=True).stdout)["checks"]
    print("   ", *(f"{each['name']} {each['status']}: {each['detail']}." for each in checks), flush=True)
    ours, theirs = any(each["status"] == "failed" for each in checks), peers.fails_to_load()
    return Counter(doubted=ours and not theirs, missed=theirs and not ours)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)} (default: all)")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the wheels here, for the next run")
    arguments, totals = parser.parse_args(), Counter[str]()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        venv.create(scratch / "peers", with_pip=True)
        subprocess.run([scratch / "peers/bin/pip", "install", "-qq", "abi3audit"], check=True)
        for group in arguments.groups or GROUPS:
            for wheel in download(group, (arguments.keep or scratch) / group):
                totals += judge(peers := Peers(wheel, scratch / wheel.stem, scratch / "peers/bin/abi3audit"))
                if group == "glibc":
                    totals += judge_loading(peers)
                shutil.rmtree(peers.scratch, ignore_errors=True)
    summary = f"{totals['faults']} faults in {totals['failed']} of {totals['wheels']} wheels"
    verdict("faults that no other tool confirms", summary, totals["doubted"], at_most=0)
    verdict("faults of auditwheel or abi3audit that we miss", f"{totals['wheels']} wheels", totals["missed"], at_most=0)
    return int(bool(totals["doubted"] or totals["missed"]))


if __name__ == "__main__":
    sys.exit(main())
