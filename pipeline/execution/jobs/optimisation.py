"""Refusing a release whose code lost its optimisation because CFLAGS or CXXFLAGS took the place of the usual flags.

setuptools, autoconf and many makefiles do that. A wheel step prevents it for setuptools, and this covers the rest.
"""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from pipeline.agent.compile_description import code_digest
from pipeline.common.errors import ConfigError
from pipeline.common.wording import first_few
from pipeline.execution.state import Run
from pipeline.model.build_record import BuildRecord, Compile, parts_of
from pipeline.model.plan import Job
from pipeline.planning.release import needed_by
from pipeline.steps.context import ReleasedFile

_SUFFIXES = {"CFLAGS": (".c", ".cc", ".cpp", ".cxx", ".c++"), "CXXFLAGS": (".cc", ".cpp", ".cxx", ".c++")}
"""The sources that each variable can apply to. Some builds use CFLAGS for C++ too."""


def require_optimised(run: Run, job: Job, files: Sequence[ReleasedFile]) -> None:
    records = [run.build_record(each.id) for each in needed_by(job, run.plan) if each.id in run.outputs.results]
    compiles = tuple(each for record in records for each in record.compiles)
    by_output = BuildRecord(compiles=compiles).by_output()
    slow = {digest: found for each in compiles if (found := _lost(each, by_output)) for digest in each.outputs.values()}
    if not slow:
        return
    for file in files:
        for member, digest in _binaries(file.path):
            if digest in slow:
                variables, sources = sorted({name for name, _ in slow[digest]}), sorted({s for _, s in slow[digest]})
                raise ConfigError(
                    f"{job.id} is refused: {member} in {file.name} is not optimised. The build had "
                    f"{' and '.join(variables)} set, and compiled {first_few(sources)} with no -O flag. "
                    "Add -O2 there, or -O0 if that is meant."
                )


def _lost(link: Compile, by_output: Mapping[str, Compile]) -> list[tuple[str, str]]:
    """Each variable that was set for the link, with each source of its language that got no level."""
    parts = parts_of(link, by_output) if link.flag_variables else ()
    plain = [
        source for each in parts if not any(flag.startswith("-O") for flag in each.flags) for source in each.sources
    ]
    return [(name, source) for name in link.flag_variables for source in plain if source.endswith(_SUFFIXES[name])]


def _binaries(path: str) -> Iterator[tuple[str, str]]:
    """Each one's name and the hash of its code. An sdist has none."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as wheel:
        for name in wheel.namelist():
            with wheel.open(name) as member:
                if (magic := member.read(4)) == b"\x7fELF":
                    yield name, code_digest(magic + member.read())
