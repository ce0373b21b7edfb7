"""`pipeline init && nox -s ci-cpu`, with no edit, on native projects from PyPI."""

import argparse
import os
import re
import subprocess
import tempfile
import time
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
    backend: str


@dataclass(frozen=True)
class Outcome:
    tests: int
    """How many ran. A skipped test did not."""
    cause: str | None
    """Nothing for a green project."""
    remark: str = ""


def listed(by_backend: dict[str, str]) -> dict[str, Project]:
    pins = [(pin.split("=="), backend) for backend, text in by_backend.items() for pin in text.split()]
    return {name: Project(name, version, backend) for (name, version), backend in pins}


def has_tests(root: Path) -> bool:
    """Judged without `init`, so that tests which it overlooks count against it."""
    return any(re.search(rb"(?m)^\s*def test", file.read_bytes()) for file in root.rglob("*test*.py"))


def adopt(root: Path, env: dict[str, str]) -> Outcome:
    expects_tests = has_tests(root)
    init = subprocess.run([*PIPELINE, "init"], cwd=root, env=env, capture_output=True, text=True)
    if init.returncode:
        return Outcome(0, f"init failed: {init.stderr.strip()}")
    if "noxfile.py is left as it is" in init.stdout:  # The lines that init asks for, without the project's sessions.
        (root / "noxfile.py").write_text("import pipeline\n\npipeline.register()\n")
    with open(root.parent / f"{root.name}.log", "w+") as log:
        code = subprocess.call([*NOX, "-s", "ci-cpu"], cwd=root, env=env, stdout=log, stderr=log)
        log.seek(0)
        output = log.read()
    stored = root / ".pipeline/runs/latest/run.json"
    suites = [step.findings.tests for step in read_record(stored).steps] if stored.exists() else []
    ran = sum(test.verdict not in ("skipped", "not-run") for suite in suites if suite for test in suite.tests)
    if code:
        causes = re.findall(r"(?m)^(?:[\w-]+-cpu (?:failed|could not run)|error): .*", output.rpartition("\n\n")[2])
        return Outcome(ran, " | ".join(causes) or output.strip().rpartition("\n")[2])
    if expects_tests and not ran:
        return Outcome(0, "the sdist has tests, and none ran")
    ignored = init.stdout.count("the test step ignores the file")
    remark = f"init left out {ignored} test modules whose helper the sdist lacks" if ignored else ""
    return Outcome(ran, None, remark if expects_tests else "the sdist has no tests")


def main() -> None:
    usual = listed(BY_BACKEND)
    projects = usual | listed(ON_REQUEST)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PROJECT", help=f"default: all but {', '.join(listed(ON_REQUEST))}")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the projects, their logs and the cache there")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name.lower() not in projects]:
        parser.error(f"unknown project {unknown[0]}. Choose from: {', '.join(projects)}")
    green = 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        env = os.environ | {"PIPELINE_CACHE_DIR": str(folder / "cache"), "PIPELINE_TORCH_CPU_INDEX": ""}
        for project in (projects[name.lower()] for name in arguments.names or usual):
            unpack_sdist(project.name, project.version, folder / project.name)
            started = time.monotonic()
            outcome = adopt(folder / project.name, env)
            green += outcome.cause is None
            row = (
                f"{f'{project.name} {project.version}':25} {project.backend:18} {'RED' if outcome.cause else 'green':5}"
            )
            figures = f"{outcome.tests:6} tests {time.monotonic() - started:4.0f} s"
            print(f"{row} {figures}  {outcome.cause or outcome.remark}".rstrip(), flush=True)
    if not arguments.names:
        verdict("projects that are green with no edit", f"of {len(usual)}", green, at_least=TARGET)


if __name__ == "__main__":
    main()
