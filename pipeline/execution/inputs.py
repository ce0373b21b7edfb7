"""A step's input record. Its hash is the cache key, and the difference between two is why a step runs again."""

import os
from functools import cache
from pathlib import Path

import msgspec

from pipeline.common.errors import ConfigError
from pipeline.common.locations import PACKAGE
from pipeline.execution.state import Run
from pipeline.execution.workspace import agent_files
from pipeline.imaging.recipe import recipe_digest
from pipeline.model.plan import Job
from pipeline.model.trees import Tree, digest_of, matches
from pipeline.steps.testing.settings import TestStep
from pipeline.storage.files import file_digest, walk
from pipeline.storage.folders import fingerprint

Section = dict[str, str]

# These decide whether, where or how fast a step runs, or reach the record by another way.
_NOT_INPUTS = (
    *("description", "when", "default", "cache", "runs-on", "shards", "cpus", "timeout", "memory"),
    *("env", "pass-env", "inputs", "sources", "downloads", "options", "image", "mounts"),
)
# When one of these changes, nothing in a build folder can be trusted: CMake's cache would keep the old value.
_FOUNDATION = ("runtime", "image", "package", "key", "variable", "option", "download", "mount", "dependency")


class Inputs(msgspec.Struct):
    sections: dict[str, Section]
    patches: Section = {}
    """Only to explain: the key has the patched tree, so rewording a patch's header changes nothing."""
    version: int = 1

    @property
    def key(self) -> str:
        return digest_of(self.sections)

    @property
    def foundation(self) -> str:
        return digest_of([self.sections.get(name) for name in _FOUNDATION])


def visible_files(run: Run, job: Job) -> Tree:
    files, patterns = run.plan.project.files, job.step.inputs
    if patterns is None:
        return files
    for pattern in patterns:
        optional = pattern.startswith("!") or pattern == getattr(job.step, "expected", None)
        if not optional and not any(matches(path, [pattern]) for path in files):
            raise ConfigError(f"steps.{job.name}.inputs: {pattern!r} matches none of the project's files")
    return {path: entry for path, entry in files.items() if matches(path, patterns)}


def gather(run: Run, job: Job, files: Tree, dependencies: Tree) -> Inputs:
    image = run.images[job.image]
    settings = {key: value for key, value in msgspec.to_builtins(job.step).items() if key not in _NOT_INPUTS}
    sources = {name: run.sources[job.target][name] for name in job.sources}
    needed = {name: run.done[f"{name}-{job.target}"] for name in job.needs}
    secrets = (*job.step.secrets, *job.step.secret_files)
    for name, path in job.mounts.items():
        if not os.path.exists(path):
            raise ConfigError(f"steps.{job.name}.mounts.{name}: {path} does not exist")
    sections = {
        "runtime": {"": run.plan.runtime},
        "nox-pipeline": {"": _short([agent_files(run.store), _code("/".join(job.step.package.split(".")[1:]))])},
        "image": {"recipe": recipe_digest(run.plan.images[job.image]), "base": image.base},
        "package": image.packages,
        "key": {key: _short(value) for key, value in (settings | {"workdir": job.workdir}).items()},
        "variable": {name: _short(value) for name, value in job.env.items() if not name.startswith("PIPELINE_OPTION_")},
        "secret": {name: "set" for name in secrets if os.environ.get(name)},
        "option": {name: repr(value) for name, value in job.options.items()},
        "file": {path: f"{entry.kind} {entry.value}" for path, entry in files.items()},
        "commit of": {n: _short([(r.commit, r.described) for r in s.repositories]) for n, s in sources.items()},
        "patched tree of": {name: run.patched[job.target][name].tree for name in sources},
        "download": {name: _short([(d := run.plan.downloads[name]).sha256, d.unpack]) for name in job.downloads},
        "mount": {name: fingerprint(Path(path)) for name, path in job.mounts.items()},
        "result of": {n: _short([r.files, [r.generated.get(s) for s in job.sources]]) for n, r in needed.items()},
        "dependency": {name: entry.value for name, entry in dependencies.items()},
        "readers' view of": dict.fromkeys(job.shares, "generated files"),
    }
    if job.step.git and run.history:
        sections["commit of"]["the project"] = _short([run.history.commit, run.history.described])
    if isinstance(job.step, TestStep):
        selection = msgspec.to_builtins(run.plan.selection)
        sections["flag"] = {name: _short(value) for name, value in selection.items() if name != "seed"}
    if job.step.kind != "shell":  # Their results can hang on it: a test that is skipped, a GPU architecture.
        sections["flag"] = sections.get("flag", {}) | {"without_gpu": str(run.plan.selection.without_gpu)}
    return Inputs(sections, {patch.name: patch.digest for source in sources.values() for patch in source.patches})


def differences(before: Inputs | None, now: Inputs) -> list[str]:
    if before is None:
        return ["it has not passed in this checkout before"]
    found = []
    if before.sections.get("patched tree of") != now.sections["patched tree of"]:
        found += _compare("patch", before.patches, now.patches)
    for name, section in now.sections.items():
        found += _compare(name, before.sections.get(name, {}), section)
    return found or ["its result is no longer in the cache"]


def _compare(what: str, before: Section, now: Section) -> list[str]:
    found = []
    for name in sorted(before.keys() | now.keys()):
        old, new = before.get(name), now.get(name)
        if old != new:
            change = "was added" if old is None else "was removed" if new is None else "changed"
            values = f" from {old} to {new}" if change == "changed" and what in ("option", "package", "runtime") else ""
            found.append(" ".join(filter(None, [what, name, change + values])))
    return found


def _short(value: object) -> str:
    """Values are hashed, because a variable may hold what should not lie in a file."""
    return digest_of(value)[:32]


@cache
def _code(package: str) -> Section:
    """A release that judges differently must not reuse an older verdict."""
    found = walk(PACKAGE / package, lambda path: path.endswith("__pycache__")) if package else ()
    return {path: file_digest(PACKAGE / package / path) for path, _ in found}
