"""Runs ccache's preprocessor command, and adds what the preprocessed text leaves out to ccache's key.

ccache hashes the command's output and its stderr, so a hash printed on stderr becomes a part of the key. When this
script fails, ccache runs the compiler and stores nothing.
"""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
import sys
from collections.abc import Iterator

_GCC_OR_CLANG = re.compile(r"(.*-)?(cc|c\+\+|gcc|g\+\+|clang|clang\+\+)(-[\d.]+)?")
_DEVICE_CODE = re.compile(r"(-x)?(cu|cuda|hip|musa)|.*\.(cu|hip|mu)|(--offload|--cuda-|-fopenmp-targets|-fsycl).*")
_ASSEMBLER_READS_A_FILE = re.compile(rb'\.inc(?:bin\b|lude(?:\s|\\t)*\\?")', re.IGNORECASE)
_BETWEEN_LITERALS = re.compile(rb'"(?<!\\")\s*"')
_OTHER_PROGRAMS = ("COMPILER_PATH", "GCC_EXEC_PREFIX")
_LINE_MARKER = re.compile(rb'\n# \d+ "(.*)"')


class Uncacheable(Exception):
    """Nothing here can show that a hit would equal a compile."""


def preprocess(command: list[str]) -> tuple[bytes, list[bytes]]:
    """The text of every pass of the preprocessor, and the other things that decide what the compiler makes."""
    compiler, *arguments = command
    if "-v" in arguments:
        raise Uncacheable("-v prints the names of temporary files")
    if any(flag.startswith(("-B", "-wrapper")) for flag in arguments) or {*_OTHER_PROGRAMS} & os.environ.keys():
        raise Uncacheable("the compiler is told to start other programs than its own")
    if os.path.basename(compiler) == "nvcc":
        text, facts = _nvcc(command)
    elif not _GCC_OR_CLANG.fullmatch(os.path.basename(compiler)) or any(map(_DEVICE_CODE.fullmatch, arguments)):
        raise Uncacheable("the compiler may preprocess the source more than once")
    else:
        text, facts = subprocess.check_output(command), []
    if native := re.findall(r"-m\w+=native", " ".join(arguments)):  # nvcc passes these on to the host's compiler.
        probe = ["gcc" if os.path.basename(compiler) == "nvcc" else compiler, *native, "-###", "-E", "-xc", os.devnull]
        facts.append(subprocess.check_output(probe, stderr=subprocess.STDOUT))
    if _ASSEMBLER_READS_A_FILE.search(_BETWEEN_LITERALS.sub(b"", text)):
        raise Uncacheable("the assembler reads another file")
    # The text shows all that -D, -U and -I do, so a define that the source does not use costs no hit.
    facts += [os.fsencode(flag) for flag in arguments if not flag.startswith(("-D", "-U", "-I"))]
    named = [os.fsencode(flag.partition("=")[2]) for flag in arguments if flag.startswith("-f")]
    # Comments and spacing are not in the text, but they change warnings and the columns in debug information.
    sources = [path + suffix for path in _sources(text) for suffix in (b"", b".gch")]
    assemblers = [os.fsencode(f"{folder}/as") for folder in os.get_exec_path()]  # gcc looks for it on PATH.
    return text, [*facts, next(_contents(assemblers), b""), *_contents([*named, *sources])]


def _sources(text: bytes) -> list[bytes]:
    quoted = set(_LINE_MARKER.findall(b"\n" + text))
    return sorted(name.decode("unicode_escape").encode("latin-1") for name in quoted)


def _contents(paths: list[bytes]) -> Iterator[bytes]:
    for path in filter(os.path.isfile, paths):
        with open(path, "rb") as file:
            yield file.read()


def _nvcc(command: list[str]) -> tuple[bytes, list[bytes]]:
    """`nvcc -E` runs one device pass. A compile runs one for the host and one for each architecture."""
    if any(flag.startswith("--generate-dependencies-with-compile") for flag in command):
        raise Uncacheable("ccache knows only -MD, so a hit would write no dependency file")
    compiling = ["-c" if word == "-E" else word for word in command]
    text, commands, toolkit = _nvcc_passes(compiling)
    if not text:  # C or C++, which nvcc hands to the host's compiler.
        return subprocess.check_output(command), commands
    # ccache does not tell the preprocessor of -dc, which defines this macro.
    own = [path for path in _sources(text) if not os.path.realpath(path).startswith(toolkit)]
    if any(b"__CUDACC_RDC__" in content for content in _contents(own)):
        text += _nvcc_passes([*compiling, "-rdc=true"])[0]
    return text, commands


def _nvcc_passes(command: list[str]) -> tuple[bytes, list[bytes], bytes]:
    """Runs the preprocessor commands that `--dryrun` lists. Returns their text, all commands, and nvcc's folder."""
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environb, b"TMPDIR": os.fsencode(folder)}
        # With several threads, nvcc lists the commands in another order each time.
        listing = subprocess.check_output([*command, "--threads=1", "--dryrun"], stderr=subprocess.STDOUT, env=env)
        temporary_name = re.compile(re.escape(env[b"TMPDIR"]) + rb"/tmpxft_[0-9a-f_]+|tmpxft_[0-9a-f_]+")
        text, commands = b"", []
        for line in re.findall(rb"^#\$ (.*)", listing, re.MULTILINE):
            if variable := re.fullmatch(rb"(\w+)=(.*)", line):
                env[variable[1]] = variable[2]
                continue
            commands.append(temporary_name.sub(b"", line))
            if b" -E " in line:
                text += subprocess.check_output(re.sub(rb' -o "[^"]*"\s*$', b"", line), shell=True, env=env)
    return text, commands, os.path.realpath(env[b"TOP"]) + b"/"


def main(command: list[str]) -> None:
    output = None
    if "-o" in command:  # Older versions of ccache read stdout.
        index = command.index("-o")
        output, command = command[index + 1], command[:index] + command[index + 2 :]
    try:
        text, facts = preprocess(command)
    except (Uncacheable, subprocess.CalledProcessError) as reason:
        sys.exit(f"not cached: {reason}")
    with open(output or sys.stdout.fileno(), "wb") as file:
        file.write(text)
    print(hashlib.sha256(b"".join(hashlib.sha256(fact).digest() for fact in facts)).hexdigest(), file=sys.stderr)


if __name__ == "__main__":
    main(sys.argv[1:])
