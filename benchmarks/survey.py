"""`pipeline init && nox -s ci-cpu`, with no edit, on native projects from PyPI. Other tools judge each pass."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
import tomllib
import zipfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import NOX, PIPELINE, verdict
from pipeline.storage.run_folders import read_record
from tests.support.sdists import unpack_sdist

BY_BACKEND = {
    "setuptools": """
        bitarray==3.0.0 cbor2==5.6.5 ciso8601==2.3.2 crc32c==2.7.1 frozenlist==1.5.0 hiredis==3.1.0 immutables==0.21
        lazy-object-proxy==1.10.0 lru-dict==1.3.0 markupsafe==3.0.2 mmh3==5.1.0 propcache==0.2.1 pybase64==1.4.0
        pyrsistent==0.20.0 pyyaml==6.0.2 setproctitle==1.3.4 simplejson==3.19.3 time-machine==2.16.0 ujson==5.10.0
        wrapt==1.17.2 xxhash==3.5.0
    """,
    "scikit-build-core": "cydifflib==1.2.0 levenshtein==0.27.1 mapbox-earcut==1.0.3 ncompress==1.0.2 spglib==2.6.0",
    "meson-python": "apexpy==2.1.0 cysignals==1.12.3 memory-allocator==0.2.0 siphash24==1.7",
}
ON_REQUEST = {"maturin": "rpds-py==0.22.3"}
"""It needs a crate registry."""
TARGET = 27


@dataclass(frozen=True)
class Project:
    name: str
    version: str
    group: str
    tests: str | None = None
    use: str | None = None
    archs: list[str] | None = None
    """survey_projects.toml explains these three."""


@dataclass(frozen=True)
class Outcome:
    verdict: str
    remark: str = ""
    tests: int = 0
    """How many ran. A skipped test did not."""


def listed(by_backend: dict[str, str]) -> dict[str, Project]:
    pins = [(pin.split("=="), backend) for backend, text in by_backend.items() for pin in text.split()]
    return {name: Project(name, version, backend) for (name, version), backend in pins}


def ml_projects() -> dict[str, Project]:
    tables = tomllib.loads(Path(__file__).with_name("survey_projects.toml").read_text())
    pins = [(pin.split("=="), table) for pin, table in tables.items()]
    return {name: Project(name, version, "ml", **table) for (name, version), table in pins}


def test_files(root: Path, pattern: str) -> set[str]:
    """Found without `init`, so that tests which it overlooks count against it."""
    files = (file for file in root.glob(pattern) if re.search(rb"(?m)^\s*def test", file.read_bytes()))
    return {str(file.relative_to(root)) for file in files}


def adopt(project: Project, root: Path, env: dict[str, str]) -> Outcome:
    has_tests = bool(test_files(root, project.tests) if project.tests else test_files(root, "**/*test*.py"))
    init = subprocess.run([*PIPELINE, "init"], cwd=root, env=env, capture_output=True, text=True)
    if init.returncode:
        return Outcome("failure", f"init failed: {init.stderr.strip()}")
    if "noxfile.py is left as it is" in init.stdout:  # The lines that init asks for, without the project's sessions.
        (root / "noxfile.py").write_text("import pipeline\n\npipeline.register()\n")
    if project.archs:
        config = root / "pipeline.toml"
        config.write_text(re.sub(r"(?m)^archs = .*", f"archs = {project.archs}", config.read_text()))
    with open(root.parent / f"{root.name}.log", "w+") as log:
        session = "build-cuda" if project.archs else "ci-cpu"
        code = subprocess.call([*NOX, "-s", session], cwd=root, env=env, stdout=log, stderr=log)
        log.seek(0)
        output = log.read()
    stored = root / ".pipeline/runs/latest/run.json"
    suites = [step.findings.tests for step in read_record(stored).steps] if stored.exists() else []
    tests = [test for suite in suites if suite for test in suite.tests]
    ran = sum(test.verdict not in ("skipped", "not-run") for test in tests)
    if code:
        causes = re.findall(r"(?m)^(?:[\w+-]+ (?:failed|could not run)|error): .*", output.rpartition("\n\n")[2])
        return Outcome("failure", " | ".join(causes) or output.strip().rpartition("\n")[2], ran)

    (wheel,) = root.glob(".pipeline/out/*/build/*.whl")
    if fault := wheel_fault(project, wheel, root.parent / "judge"):
        return Outcome("wrong pass", fault, ran)
    if project.archs:
        return Outcome("right pass", f"cuobjdump finds SASS for {', '.join(project.archs)}")
    if project.tests and (missed := test_files(root, project.tests) - {test.id.partition("::")[0] for test in tests}):
        # Plain pytest exits 5 if it finds no test there either, as in a file of mixins.
        install(root.parent / "judge", "pytest")
        collect = [str(root.parent / "judge/bin/python"), "-I", "-m", "pytest", "--collect-only", *missed]
        if subprocess.run(collect, cwd=root, capture_output=True).returncode != 5:
            return Outcome("wrong pass", f"these did not run: {', '.join(sorted(missed))}", ran)
    if has_tests and not ran and (project.tests or project.group != "ml"):
        return Outcome("wrong pass", "the sdist has tests, and none ran")
    ignored = init.stdout.count("the test step ignores the file")
    remark = f"init left out {ignored} test modules whose helper the sdist lacks" if ignored else ""
    return Outcome("right pass", remark if ran else "the sdist has no tests", ran)


def wheel_fault(project: Project, wheel: Path, venv: Path) -> str | None:
    """What tools other than ours find wrong with the wheel."""
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(wheel) as archive:
        libraries = [archive.extract(name, scratch) for name in archive.namelist() if re.search(r"\.so(\.|$)", name)]
        if not libraries:
            return "the wheel has no native code"
        if project.archs:
            install(venv, "nvidia-cuda-cuobjdump==13.*")
            listing = [next(venv.rglob("bin/cuobjdump")), "--list-elf"]
            found = "".join(
                subprocess.run([*listing, each], capture_output=True, text=True).stdout for each in libraries
            )
            lacking = [arch for arch in project.archs if f"sm_{arch}.cubin" not in found]
            return f"cuobjdump finds no SASS for {', '.join(lacking)}" if lacking else None
        if project.use:
            install(venv, str(wheel))
            install(venv, "--force-reinstall", "--no-deps", str(wheel))
            command = ["qemu-x86_64", "-cpu", "Nehalem", str(venv / "bin/python"), "-I", "-c", project.use]
            if (done := subprocess.run(command, cwd=scratch, capture_output=True, text=True)).returncode:
                return f"on a processor without AVX it exits {done.returncode}: {done.stderr.strip()[-200:]}"
    return None


def install(venv: Path, *arguments: str) -> None:
    if not venv.exists():
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--python", str(venv / "bin/python"), "install", "-qq", "--no-compile"]
    subprocess.run([*pip, *arguments], check=True)


def main() -> None:
    groups = {"ml": ml_projects(), "general": listed(BY_BACKEND)}
    projects = groups["ml"] | groups["general"] | listed(ON_REQUEST)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a project, `ml` or `general`. Default: both groups")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the projects, their logs and the cache there")
    arguments = parser.parse_args()
    names = [name for word in arguments.names or groups for name in groups.get(word, [word.lower()])]
    if unknown := [name for name in names if name not in projects]:
        parser.error(f"unknown project {unknown[0]}. Choose from: {', '.join(projects)}")
    verdicts = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        env = os.environ | {"PIPELINE_CACHE_DIR": str(folder / "cache"), "PIPELINE_TORCH_CPU_INDEX": ""}
        for project in (projects[name] for name in names):
            unpack_sdist(project.name, project.version, folder / project.name)
            started = time.monotonic()
            outcome = adopt(project, folder / project.name, env)
            verdicts[project.name] = outcome.verdict
            row = f"{f'{project.name} {project.version}':25} {project.group:18} {outcome.verdict:10}"
            figures = f"{outcome.tests:6} tests {time.monotonic() - started:4.0f} s"
            print(f"{row} {figures}  {outcome.remark}".rstrip(), flush=True)
    count = Counter(verdicts.values())
    figures = f"beside {count['right pass']} right passes and {count['failure']} failures"
    verdict("wrong passes", figures, count["wrong pass"], at_most=0)
    if groups["general"].keys() <= verdicts.keys():
        right = sum(verdicts[name] == "right pass" for name in groups["general"])
        verdict("right passes of the general projects", f"of {len(groups['general'])}", right, at_least=TARGET)


if __name__ == "__main__":
    main()
