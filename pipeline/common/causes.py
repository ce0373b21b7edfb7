"""Finds, in the output of a failed command, the line that says what went wrong."""

import re
from collections.abc import Callable

from pipeline.common.ansi import strip_ansi

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0e-\x1f\x7f]")
_LONGEST_LINE = 400
_WRAPPER_ERRORS = re.compile(
    r"subprocess|CalledProcessError|returned non-zero exit status|metadata-generation-failed|failed-wheel-build"
    r"|Failed (building|to build)|Could not build wheels|could not compile|aborting due to"
)
"""Errors that only report that an inner command failed, and so are never the cause."""


def find_cause(output: str) -> str:
    """The most specific error message in the output, or else its last line."""
    text = _clean(output)
    return known_cause(text) or " ".join(text.rpartition("\n")[2].split())


def known_cause(output: str) -> str | None:
    """The first error that a pattern recognises. Inner tools, such as a compiler run by pip, are tried first."""
    text = _clean(output)
    found = next(filter(None, (finder(text) for finder in _FINDERS)), None)
    return found and " ".join(found.split())


def _clean(output: str) -> str:
    text = _CONTROL_CHARACTERS.sub("", strip_ansi(output))
    return "\n".join(line[:_LONGEST_LINE] for line in text.strip().splitlines())


def _first(pattern: str) -> Callable[[str], str | None]:
    def finder(text: str) -> str | None:
        matches = (match[0] for match in re.finditer(pattern, text, re.MULTILINE))
        return next((match for match in matches if not _WRAPPER_ERRORS.search(match)), None)

    return finder


def _pip_resolver(text: str) -> str | None:
    """pip's last resolver error. An earlier one may have been followed by a retry with fewer constraints."""
    pattern = (
        r"^ *The conflict is caused by:\n(?P<conflict>(?: +\S.*\n?)+)"
        r"|^ *ERROR: (?P<line>Could not find a version that satisfies.*|Package .* requires a different Python.*"
        r"|Invalid requirement.*|THESE PACKAGES DO NOT MATCH THE HASHES.*?\.|.* is not a supported wheel.*)"
    )
    if not (matches := list(re.finditer(pattern, text, re.MULTILINE))):
        return None
    if re.search(r"^ *(Successfully (installed|built)|Would install|\xd7 )", text[matches[-1].end() :], re.MULTILINE):
        return None  # pip succeeded afterwards.
    if conflict := matches[-1]["conflict"]:
        return "conflicting requirements: " + "; ".join(line.strip() for line in conflict.splitlines()[:6])
    line = matches[-1]["line"]
    return re.sub(r"\(from versions: (?!none)[^)]*$|\(from versions: (?:[^,)]+, ){6}[^)]*\)", "", line)


def _cargo(text: str) -> str | None:
    """cargo's error, and the last link of its chain of causes, which is where the trouble began."""
    chain = _first(r"^ *error: .*(\n\n *Caused by:\n.*)+")(text)
    return chain and f"{chain.splitlines()[0]}: {chain.splitlines()[-1]}"


def _exception(text: str) -> str | None:
    """The exception of the last traceback. Earlier ones were either handled or caused this one."""
    pattern = r"^( *)Traceback \(most recent call last\):\n(?:\1 .*\n)+\1(\S.*)"
    lines = [match[2] for match in re.finditer(pattern, text, re.MULTILINE)]
    return next((line for line in reversed(lines) if not _WRAPPER_ERRORS.search(line)), None)


_FINDERS: tuple[Callable[[str], str | None], ...] = (
    _pip_resolver,
    _first(r"^.*\S:\d+(:\d+)?: (fatal )?error\b.*|^.*\(\d+\): error\b.*|^.*undefined reference.*"),  # C, C++, CUDA.
    _first(r"^ *error(\[E\d+\])?: .*\n +--> .*|^ *\S+\.(pyx|pxd|pxi):\d+:\d+: .*"),  # rustc, Cython.
    _first(r"^.*\bld: cannot find .*|^.*meson\.(build|options):\d+:\d+: ERROR: .*|^.*ERROR: \w+Sanitizer.*"),
    _first(r"^( *)CMake Error.*(\n\1  .*){0,3}"),
    _first(r"panicked at .*\n.*"),  # A crate's build script.
    _cargo,
    _exception,
    _first(r"^ *(\w+Error|error(\[E\d+\])?|ERROR|fatal|E):.*"),
    _first(r"^.*\S.*(?=\n\s*\[end of output\])"),  # The last line of a build that pip ran.
)
