"""Whether the wheels of a release agree: none lacks a module that another has, and the sdist gives the same code."""

import hashlib
import posixpath
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import permutations

from pipeline.agent.compile_description import code_digest
from pipeline.common.errors import ConfigError
from pipeline.common.wording import first_few
from pipeline.execution.state import Run
from pipeline.model.build_record import BuildRecord, parts_of
from pipeline.model.plan import Job, TargetPlan
from pipeline.model.trees import matches
from pipeline.planning.release import shipping

_INSTALLED_AT_THE_TOP = re.compile(r"^[^/]+\.data/((plat|pure)lib/)?")
_NOT_COMPARED = re.compile(r"^[^/]+\.(dist-info|libs)/|(^|/)(\.dylibs|__pycache__)/|/$")
"""What a wheel must bundle depends on what it links to, and not on the project."""
_CODE = re.compile(r"(\.cpython-[^./]+|\.abi3t?)?\.(so(\.\d+)*|dylib)$")


@dataclass(frozen=True)
class _Wheel:
    path: str
    project: str
    maker: Job
    target: TargetPlan
    files: dict[str, str]
    """By a name that is the same for every Python: the member's own name."""
    record: BuildRecord


def require_agreement(run: Run, job: Job) -> None:
    needed = [each for each in run.plan.jobs if each.id in job.needed_ids]
    makers = [*shipping(job, run.plan), *(each for each in needed if each.step.is_trial())]
    wheels = [wheel for maker in makers if maker.id in run.outputs.results for wheel in _wheels(run, maker)]
    for whole, other in permutations(wheels, 2):
        if whole.project != other.project or whole.maker.step.is_trial():
            continue
        lacking = sorted(name for name in whole.files.keys() - other.files.keys() if not _is_optional(name, whole, job))
        fault = _fault(lacking, whole, other) if lacking else None
        if not fault and _is_trial_of(other, whole):
            changed = [name for name in _changed_sources(run, whole, other) if not _is_optional(name, whole, job)]
            fault = f"the sdist gives another {first_few(changed)} than {whole.maker.id} does" if changed else None
        if fault:
            raise ConfigError(f"{job.id} is refused: {fault}. If that is meant, name the files in `may-differ`.")


def _is_optional(name: str, wheel: _Wheel, job: Job) -> bool:
    globs = job.step.optional_files()
    return bool(globs) and (matches(name, globs) or matches(wheel.files[name], globs))


def _wheels(run: Run, maker: Job) -> Iterator[_Wheel]:
    record = run.build_record(maker.id)
    for path, entry in run.outputs.results[maker.id].files.items():
        if entry.is_file and path.endswith(".whl"):
            # The publish step itself reports a wheel that cannot be read.
            with suppress(zipfile.BadZipFile), zipfile.ZipFile(run.store.path(entry.value)) as archive:
                members = (name for name in archive.namelist() if not _NOT_COMPARED.search(name))
                files = {_CODE.sub(".so", _INSTALLED_AT_THE_TOP.sub("", name)): name for name in members}
                project = posixpath.basename(path).partition("-")[0].lower()
                yield _Wheel(run.store.path(entry.value), project, maker, run.plan.targets[maker.target], files, record)


def _fault(lacking: Sequence[str], whole: _Wheel, other: _Wheel) -> str | None:
    """Why `other` should have had some of these files of `whole`."""

    def lacks(names: Sequence[str]) -> str:
        return f"the wheel of {other.maker.id} lacks {first_few(names)}, which that of {whole.maker.id} has"

    if other.maker.step.is_trial():
        return f"{lacks(lacking)}. The sdist is incomplete" if _is_trial_of(other, whole) else None
    compiled = [name for name in lacking if name.endswith(".so")]
    for name in compiled:
        if other.record.failed and (failed := _failed_part(whole.files[name], whole, other.record)):
            return f"{lacks([name])}, because it failed to build {failed}. Its log has the compiler's message"
    if whole.maker.name != other.maker.name or _device(whole.target) != _device(other.target):
        return None
    if _system(whole.target) == _system(other.target):
        modules = [name for name in lacking if name.endswith((".so", ".py"))]
        return f"{lacks(modules)}, though both are for the same device, Python and platform" if modules else None
    if compiled and not other.record.compiles:
        return f"{lacks(compiled)}, and no compile was seen that could show why"
    return None


def _is_trial_of(trial: _Wheel, whole: _Wheel) -> bool:
    return trial.maker.step.trial_of() == whole.maker.name and _cell(whole) == _cell(trial)


def _changed_sources(run: Run, whole: _Wheel, trial: _Wheel) -> Iterator[str]:
    """The project's files that `whole` has as they are, and `trial` has not. Generated files may differ."""
    own = {(posixpath.basename(path), entry.value) for path, entry in run.plan.project.files.items()}
    with zipfile.ZipFile(whole.path) as tested, zipfile.ZipFile(trial.path) as rebuilt:
        for name in sorted(whole.files.keys() & trial.files.keys()):
            member = tested.getinfo(whole.files[name])
            differs = member.CRC != rebuilt.getinfo(trial.files[name]).CRC
            if differs and (posixpath.basename(name), hashlib.sha256(tested.read(member)).hexdigest()) in own:
                yield name


def _cell(wheel: _Wheel) -> tuple[object, ...]:
    """The same for all the cells that share one wheel."""
    target, shared = wheel.target, wheel.maker.step.shared_across
    return target.cell_of or target.name, {axis: value for axis, value in target.matrix.items() if axis not in shared}


def _device(target: TargetPlan) -> tuple[object, ...]:
    return target.device, target.toolkit, target.archs


def _system(target: TargetPlan) -> tuple[object, ...]:
    return target.python, target.platform, target.machine


def _failed_part(member: str, whole: _Wheel, other: BuildRecord) -> str | None:
    """A file that went into the member in one build, and failed in the other. A failed test for a feature is none.

    Only the files' names are compared, since a build folder is often named after its Python.
    """
    by_output, parts = whole.record.by_output(), {_name(member)}
    with zipfile.ZipFile(whole.path) as archive:
        if link := by_output.get(code_digest(archive.read(member))):
            parts |= {_name(path) for each in parts_of(link, by_output) for path in (*each.sources, *link.outputs)}
    failed = (_name(path) for each in other.failed for path in (*each.sources, *each.outputs))
    return next((name for name in failed if name in parts), None)


def _name(path: str) -> str:
    return _CODE.sub(".so", posixpath.basename(path))
