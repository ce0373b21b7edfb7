"""Putting a CMake build where ctest can run it.

A build tree is full of its own absolute path, and tests write into it. A needed step's results are elsewhere and
read-only, so they are copied back to the place where they were built.
"""

import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.common.errors import ConfigError, WorkFailed, suggest
from pipeline.steps.context import StepContext
from pipeline.steps.testing.paths import in_workspace
from pipeline.steps.testing.settings import CtestStep
from pipeline.storage.files import open_inside, real_folder, remove, walk

TESTFILE = "CTestTestfile.cmake"


@dataclass(frozen=True)
class CmakeBuild:
    folder: Path
    env: dict[str, str] = field(default_factory=dict)


@contextmanager
def cmake_build(context: StepContext, step: CtestStep) -> Iterator[CmakeBuild]:
    """The step's own build, where `prepare` made one, or else a copy of a needed step's."""
    if step.prepare and not step.build and (own := _top_folders(context.build) or _top_folders(context.workdir)):
        yield CmakeBuild(own[0])
        return
    original = _find(context, step.build)
    with open_inside(context.root, original / TESTFILE) as file:
        header = re.search(rb"^# Build directory: (.+)$", file.read(1 << 14), re.MULTILINE)
    built_at = os.fsdecode(header[1]) if header else "an unknown folder"
    if not (place := in_workspace(context, built_at)):
        raise WorkFailed(
            f"the CMake build was made in {built_at}, where this step cannot put it back. "
            "Build in $PIPELINE_BUILD, $PIPELINE_OUT or the project's folder."
        )
    folder = real_folder(context.root, place)
    copied = _copy(original, folder)
    try:
        on_host = not context.in_container
        yield CmakeBuild(folder, _relocate(context, folder, copied, built_at.removesuffix(place)) if on_host else {})
    finally:
        if not folder.is_relative_to(context.workdir):  # Remove the copy, so that it is not stored as a result or kept.
            for name in {path.partition("/")[0] for path in copied}:
                remove(folder / name)


def _top_folders(root: Path) -> list[Path]:
    """The CMake build folders below `root`, without those that are inside another."""
    folders = {(root / path).parent for path, _ in walk(root) if os.path.basename(path) == TESTFILE}
    return sorted(folder for folder in folders if folders.isdisjoint(folder.parents))


def _find(context: StepContext, named: str | None) -> Path:
    key, needed = f"steps.{context.inputs.id.name}.build", context.needed
    if named is not None:
        name, _, below = named.partition("/")
        if name not in needed:
            raise ConfigError(f"{key}: {name!r} is not among the step's `needs`. {suggest(name, needed)}")
        needed = {name: needed[name]} if (needed[name] / below).is_dir() else {}
    builds = {
        f"{name}/{folder.relative_to(results)}".removesuffix("/."): folder
        for name, results in needed.items()
        for folder in _top_folders(results / (named or "").partition("/")[2])
    }
    if len(builds) > 1:
        raise ConfigError(f"{key}: say which CMake build to test: {', '.join(builds)}")
    if not builds:
        raise WorkFailed(
            f"no {TESTFILE} is among the results of {named or 'the needed steps'}. Call enable_testing() in CMake, "
            'and end the step that builds with: cp -a "$PIPELINE_BUILD/." "$PIPELINE_OUT"'
        )
    return builds.popitem()[1]


def _copy(original: Path, folder: Path) -> list[str]:
    """Returns the paths copied. The copies are made writable, since cached files are read-only."""
    found = list(walk(original))
    for path, status in found:
        target = real_folder(folder, os.path.dirname(path)) / os.path.basename(path)
        remove(target)
        if stat.S_ISDIR(status.st_mode):
            target.mkdir()
        else:
            shutil.copy2(original / path, target, follow_symlinks=False)
            if stat.S_ISREG(status.st_mode):
                target.chmod(stat.S_IMODE(status.st_mode) | stat.S_IWUSR)
    return [path for path, _ in found]


def _relocate(context: StepContext, folder: Path, copied: list[str], old_root: str) -> dict[str, str]:
    """Fix the build's paths for the host runtime, where workspaces differ. Returns variables that override RUNPATH."""
    for path in (folder / name for name in copied if name.endswith(".cmake")):
        if not path.is_symlink():
            path.write_bytes(path.read_bytes().replace(os.fsencode(old_root), os.fsencode(f"{context.root}/")))
    libraries = sorted({str((folder / name).parent) for name in copied if re.search(r"\.so(\.|$)", name)})
    inherited = context.inputs.env.get("LD_LIBRARY_PATH", os.environ.get("LD_LIBRARY_PATH"))
    return {"LD_LIBRARY_PATH": ":".join(filter(None, [*libraries, inherited]))} if libraries else {}
