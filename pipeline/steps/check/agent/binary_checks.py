"""Runs the probes of a check step where the package is installed: `binary_checks.py FOLDER [ROOT]`.

FOLDER holds request.json, and gets a line in outcomes.jsonl for each probe. ROOT is the package, if not a wheel.
"""

from __future__ import annotations

import json
import os
import shlex
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, Dict, NamedTuple

Probe = Dict[str, Any]
Outcome = Dict[str, Any]

HERE = Path(__file__).resolve().parent
TAIL = 2000


class Ended(NamedTuple):
    code: int | None
    """None if it ran out of time."""
    output: str

    def describe(self, timeout: float) -> str:
        if self.code is None:
            how = f"timed out after {timeout:g} s"
        else:
            how = f"was killed by {signal.Signals(-self.code).name}" if self.code < 0 else f"exited with {self.code}"
        output = self.output[-TAIL:]
        if self.code is not None and self.code < 0 and len(self.output) > TAIL:
            # A crash prints its cause before a long backtrace.
            output = f"{self.output[: TAIL // 2]}\n[...]\n{self.output[-TAIL // 2 :]}"
        return f"{how}\n{output}".strip()


class Child:
    """A process in an empty folder of its own. What it leaves running ends with the step."""

    def __init__(self, argv: list[str], folder: Path) -> None:
        self.log = folder / "output"
        (folder / "cwd").mkdir(exist_ok=True)
        with open(self.log, "wb") as log:
            self.process = subprocess.Popen(
                argv,
                cwd=folder / "cwd",
                env={**os.environ, "LC_MESSAGES": "C", "LANGUAGE": "C"},  # The linker's words are read.
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def end(self, timeout: float) -> Ended:
        try:
            code: int | None = self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            code = None
            self.process.kill()
        self.process.wait()
        with open(self.log, "rb") as log:
            log.seek(max(0, self.log.stat().st_size - (1 << 20)))
            return Ended(code, log.read().decode(errors="replace"))


def outcome(probe: Probe, ok: bool, detail: str, **facts: Any) -> Outcome:
    return {"id": probe["id"], "ok": ok, "detail": detail, **facts}


class Runner:
    def __init__(self, request: dict[str, Any], root: Path) -> None:
        self.request = request
        self.root = root
        self.site = [os.path.normpath(root / request["site"])] if request["site"] is not None else []
        self.interpreter = str(root / request["python"]) if request["python"] else sys.executable

    def run(self, probes: list[Probe]) -> list[Outcome]:
        with tempfile.TemporaryDirectory() as folder:
            if probes[0]["kind"] in ("program", "wrong-abi"):
                return [self.program(probes[0], Path(folder))]
            outcomes: list[Outcome] = []
            while len(outcomes) < len(probes):
                outcomes += self.python(probes[len(outcomes) :], Path(folder))
            return outcomes

    def python(self, probes: list[Probe], folder: Path) -> list[Outcome]:
        """Run probes in one interpreter, up to the first that crashes or hangs it."""
        work, answers = folder / "work.json", folder / "answers.jsonl"
        work.write_text(json.dumps({"probes": probes, "site": self.site, "modules": self.request["modules"]}))
        answers.write_bytes(b"")
        child = Child([self.interpreter, "-I", "-B", str(HERE / "binary_worker.py"), str(work), str(answers)], folder)
        done: list[Outcome] = []
        started = time.monotonic()
        while True:
            has_ended = child.process.poll() is not None
            lines = answers.read_bytes().split(b"\n")[len(done) : -1]
            if lines:
                done += map(json.loads, lines)
                started = time.monotonic()
            current = probes[min(len(done), len(probes) - 1)]
            if has_ended or time.monotonic() - started > current["timeout"]:
                break
            time.sleep(0.01)
        ended = child.end(0)
        if len(done) < len(probes):
            how = "ended the interpreter before it was done" if ended.code == 0 else ended.describe(current["timeout"])
            return [*done, outcome(current, False, how)]
        if ended.code != 0 and done[-1]["ok"]:
            done[-1] = outcome(current, False, f"afterwards the interpreter {ended.describe(current['timeout'])}")
        return done

    def program(self, probe: Probe, folder: Path) -> Outcome:
        """Compile, link and run. `stage` is where it stopped."""
        build, timeout = probe["build"], probe["timeout"]
        compiler = shlex.split(os.environ.get("CXX") or "c++")
        source = Path(os.environ["PIPELINE_SRC"], probe["text"]) if build["in_project"] else HERE / probe["text"]
        libraries = [(self.root / library).resolve() for library in build["libraries"]]
        rpaths = [f for lib in libraries for f in ("-Xlinker", "-rpath", "-Xlinker", str(lib.parent))]
        keep_all = ["-Wl,--no-as-needed"] if sys.platform == "linux" else []
        includes = [f"-I{self.root / include}" for include in build["include"]]
        unit, program = str(folder / "program.o"), str(folder / "program")
        stages = {
            "compile": [*compiler, *includes, *build["flags"], "-c", str(source), "-o", unit],
            "link": [*compiler, unit, *keep_all, *map(str, libraries), *rpaths, *build["flags"], "-o", program],
            "run": [program],
        }
        if probe["kind"] == "wrong-abi":
            del stages["run"]
        for stage, argv in stages.items():
            try:
                ended = Child(argv, folder).end(timeout)
            except FileNotFoundError:
                return outcome(probe, False, f"there is no {argv[0]} to {stage} it with", stage=stage)
            if ended.code != 0:
                undefined = [line for line in ended.output.splitlines() if "undefined " in line or "not found" in line]
                errors = [line for line in ended.output.splitlines() if "error" in line and stage == "compile"]
                brief = Ended(ended.code, "\n".join((errors or undefined)[:5]) or ended.output)
                detail = f"the {stage} step {brief.describe(timeout)}"
                return outcome(probe, False, detail, stage=stage, undefined=undefined[:200])
        return outcome(probe, True, ended.output[-TAIL:].strip(), stage="done")


def main(folder: str, root: str = sysconfig.get_path("platlib")) -> None:
    request = json.loads(Path(folder, "request.json").read_text("utf-8"))
    runner = Runner(request, Path(root))
    shared = [probe for probe in request["probes"] if not probe["alone"]]
    batches = [[probe] for probe in request["probes"] if probe["alone"]] + ([shared] if shared else [])
    batches.sort(key=lambda batch: batch[0]["build"] is None)  # Compiling takes longest.
    with ThreadPoolExecutor(request["jobs"]) as pool, open(Path(folder, "outcomes.jsonl"), "w") as outcomes:
        for task in as_completed([pool.submit(runner.run, batch) for batch in batches]):
            outcomes.writelines(json.dumps(found) + "\n" for found in task.result())
            outcomes.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
