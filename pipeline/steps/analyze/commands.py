"""The clang commands that turn a project's sources into bitcode."""

import fnmatch
import posixpath
import shlex
from collections.abc import Iterator, Sequence

import msgspec

from pipeline.common.errors import ConfigError
from pipeline.steps.analyze.settings import AnalyzeStep

SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C")

_LAUNCHERS = ("ccache", "sccache", "distcc", "icecc")
_DROPPED_WITH_VALUE = ("-o", "-MF", "-MT", "-MQ", "-MJ")
_DROPPED = ("-c", "-S", "-M", "-MM", "-MD", "-MMD", "-MP", "-M[FTQJ]?*", "-Wp,-M*", "-flto*", "-f*fat-lto-objects")


class Command(msgspec.Struct, frozen=True, kw_only=True):
    source: str
    directory: str
    argv: tuple[str, ...]
    """Without the flags that ask for bitcode and name the output."""
    output: str = ""
    needs_torch: bool = False
    """Add the include folders of the image's PyTorch."""


class _Entry(msgspec.Struct):
    directory: str
    file: str
    arguments: list[str] | None = None
    command: str = ""


def for_file(path: str, directory: str, step: AnalyzeStep) -> Command:
    argv = (_compiler(path, step), *step.flags, f"./{path}")
    return Command(source=path, directory=directory, argv=argv, needs_torch=True)


def from_database(data: bytes, step: AnalyzeStep) -> list[Command]:
    """The commands of a compile_commands.json, with clang for their compiler. `source` is absolute."""
    try:
        entries = msgspec.json.decode(data.decode("utf-8-sig"), type=list[_Entry])
        return list(dict.fromkeys(_with_clang(entry, step) for entry in entries))
    except (msgspec.DecodeError, ValueError) as error:
        raise ConfigError(f"{step.compile_commands} is not a compilation database: {error}") from None


def _with_clang(entry: _Entry, step: AnalyzeStep) -> Command:
    words = entry.arguments or shlex.split(entry.command)
    while words and posixpath.basename(words[0]) in _LAUNCHERS:
        words = words[1:]
    # -w: a project's -Werror was tuned for its own compiler.
    argv = (_compiler(entry.file, step), *_kept(words[1:], step.remove_flags), "-w", *step.flags)
    source = posixpath.normpath(posixpath.join(entry.directory, entry.file))
    return Command(source=source, directory=entry.directory, argv=argv)


def _kept(words: Sequence[str], removed: Sequence[str]) -> Iterator[str]:
    remaining = iter(words)
    for word in remaining:
        if word in _DROPPED_WITH_VALUE:
            next(remaining, None)
        elif not any(fnmatch.fnmatchcase(word, pattern) for pattern in (*_DROPPED, *removed)):
            yield word


def _compiler(source: str, step: AnalyzeStep) -> str:
    return f"clang-{step.clang}" if source.endswith(".c") else f"clang++-{step.clang}"
