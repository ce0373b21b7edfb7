"""Running the analyser in agent/. It always gets its own process, because LLVM may abort on a damaged file."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec

from pipeline.common.errors import ConfigError, MachineError, WorkFailed
from pipeline.steps.analyze.commands import Command
from pipeline.steps.analyze.graph import ROOT, Graph
from pipeline.steps.analyze.settings import AnalyzeStep
from pipeline.storage.files import read_inside


class AnalysisRequest(msgspec.Struct, kw_only=True):
    bitcode: Sequence[str]
    in_step: bool = False
    """Relative paths then start at the workspace, and the operators' names come from the image's PyTorch."""
    torch_include: str | None = None
    commands: Sequence[Command] = ()
    jobs: int = 1


class Answer(msgspec.Struct, kw_only=True):
    depends: Graph = {}
    unresolved: list[str] = []
    guessed: dict[str, str] = {}
    refused: str | None = None
    failed: str | None = None

    @property
    def warnings(self) -> list[str]:
        guesses = (
            f"at::_ops::{struct} is not in the table of PyTorch's operators, and is taken as {name}. "
            "Name your PyTorch's include folder with --torch-include."
            for struct, name in sorted(self.guessed.items())
        )
        return [*self.unresolved, *guesses]


def write_request(folder: Path, request: AnalysisRequest, step: AnalyzeStep) -> None:
    settings = {
        key: getattr(step, key) for key in ("registrations", "invocations", "roots", "namespaces", "debug_paths")
    }
    # Unlike msgspec, json keeps a file name that is not UTF-8.
    fields = {**msgspec.structs.asdict(request), "commands": msgspec.to_builtins(request.commands)}
    (folder / "request.json").write_text(json.dumps({**fields, **settings}))


def read_answer(folder: Path, step: AnalyzeStep, exit_code: int) -> Answer:
    if exit_code:
        raise _crash(folder, exit_code)
    answer = msgspec.convert(json.loads(read_inside(folder, folder / "answer.json")), Answer)
    if answer.refused:
        raise ConfigError(answer.refused)
    if answer.failed:
        raise WorkFailed(answer.failed)
    if set(answer.depends) <= {ROOT}:
        where = f" in the namespaces {', '.join(step.namespaces)}" if step.namespaces else ""
        hint = "Does the bitcode include the files that register them?"
        raise ConfigError("\n".join([f"found no registered operator{where}. {hint}", *answer.unresolved]))
    return answer


def run_on_host(request: AnalysisRequest, step: AnalyzeStep) -> Answer:
    """Run the analyser with this Python."""
    with tempfile.TemporaryDirectory(prefix="pipeline-analyze-") as name:
        write_request(Path(name), request, step)
        # -P: the user's project may have a `pipeline` of its own in the current folder.
        done = subprocess.run([sys.executable, "-P", "-m", f"{__package__}.agent.opdeps", name], check=False)
        return read_answer(Path(name), step, done.returncode)


def _crash(folder: Path, exit_code: int) -> Exception:
    if exit_code in (-9, 137):
        return MachineError("the analyser was killed, probably for lack of memory")
    if (folder / "reading").exists() and (path := read_inside(folder, folder / "reading")):
        return ConfigError(f"{path.decode(errors='replace')} is damaged: LLVM stopped while reading it")
    return WorkFailed(f"the analyser ended with exit code {exit_code}")
