"""Shell commands from a project's CI settings: what they install, and what else they do."""

import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, field

from pipeline.scaffold import known
from pipeline.scaffold.files import Files
from pipeline.scaffold.notes import Notes

_PLAIN = re.compile(r"""(?:[^'"$`|&;<>()]|'[^']*'|"[^"$`]*")*""")
_NEEDS_NETWORK_OR_ROOT = re.compile(
    rb"\b(curl|wget|git|install|yum|dnf|apt|apt-get|apk|brew|sudo|rustup|pipx?|uvx?|conda|vcpkg|conan|npm)\b"
    rb"|https?://|/usr/|/opt/|/etc/|/host|/project"
)
_PIP_OPTIONS_WITH_VALUE = (
    *("-c", "--constraint", "-i", "--index-url", "--extra-index-url"),
    *("-f", "--find-links", "--only-binary", "--no-binary"),
)
_IN_EVERY_IMAGE = ("ccache", "cmake", "gcc", "gcc-c++", "git", "make", "ninja-build", "pkgconfig", "python3-devel")


@dataclass
class Commands:
    packages: list[str] = field(default_factory=list)
    """Debian's."""
    pip: list[str] = field(default_factory=list)
    """Requirement lines."""
    script: list[str] = field(default_factory=list)
    """The other commands, if all of them can run in a step, which has no network and is not root."""


def words_of(command: str) -> list[str] | None:
    """The words of a single command without variables, pipes or redirections."""
    try:
        return shlex.split(command, comments=True) if _PLAIN.fullmatch(command) else None
    except ValueError:
        return None


def read_commands(where: str, commands: list[str], files: Files, notes: Notes) -> Commands:
    found, others = Commands(), []
    for command in split("\n".join(commands).replace("\\\n", " ")):
        words = words_of(re.sub(r"^(sudo\s+|\w+=\S*\s+)+", "", command)) or []
        program, _, rest = shlex.join(words).partition(" install ")
        arguments, program = shlex.split(rest), re.sub(r" -[-\w]+(?= |$)", "", program)
        names = [word for word in arguments if not word.startswith("-")]
        if program in ("apt", "apt-get") and all(re.fullmatch(r"[a-z0-9][a-z0-9.+-]+", name) for name in names):
            found.packages += names
        elif program in ("yum", "dnf"):
            found.packages += [known.DEBIAN_BY_RPM[name] for name in names if name in known.DEBIAN_BY_RPM]
            for name in names:
                if name not in (*known.DEBIAN_BY_RPM, *_IN_EVERY_IMAGE):
                    notes.add(where, f"{program} install {name}", "add Debian's package for it to `image.packages`")
        elif re.fullmatch(r"(python[\d.]* |uv )?pip3?", program):
            found.pip += _pip_lines(arguments)
        elif not re.match(r"(apt|apt-get|yum|dnf) (update|clean|makecache)\b", program):
            others.append(command)
            if not words:  # An installation within a loop or a condition.
                inner = re.findall(r"\b(?:yum|dnf|apt-get) (?:-\S+ )*install [-\w =.+]+(?=[;&|\n]|$)", command)
                found.packages += read_commands(where, inner, files, notes).packages
    if all(can_run_in_a_step(command, files) for command in others):
        found.script = others
    else:
        reason = "it may need the network, root or a missing file. If the step needs it, put it in `prepare`"
        notes.add(where, " && ".join(others), reason)
    return found


def split(text: str) -> list[str]:
    """A script with control flow stays in one piece."""
    if re.search(r"(^|[\s;])(if|for|while|case)\s|<<|[({]\s", text):
        return [text.strip()]
    commands, start, text = [], 0, re.sub(r"(?m)^\s*#.*", "", text)
    for separator in re.finditer(r"&&|[;\n]", text):
        with suppress(ValueError):  # The separator is quoted or escaped.
            shlex.split(command := text[start : separator.start()], comments=True)
            commands.append(command)
            start = separator.end()
    commands = [command.strip() for command in (*commands, text[start:]) if command.strip()]
    # `yum install X || apk add Y` serves several distributions, and the first is enough.
    return [part.partition("||")[0] if re.match(r"(yum|dnf|apt|apt-get) ", part) else part for part in commands]


def _pip_lines(arguments: list[str]) -> list[str]:
    lines, words = [], iter(arguments)
    for word in words:
        if word in ("-r", "--requirement", *_PIP_OPTIONS_WITH_VALUE):
            lines.append(f"{word} {next(words, '')}")
        elif word.startswith("-r") or not word.startswith("-"):
            lines.append(word)
    return lines


def can_run_in_a_step(command: str, files: Files) -> bool:
    scripts = re.findall(r"[\w./-]+\.(?:sh|bash|py)\b", command)
    texts = [command.encode(), *(files.source(path) for path in scripts if not path.startswith("/"))]
    present = all(not path.startswith("/") and files.has(path) for path in scripts)
    present &= not re.search(r"\bmake\b", command) or files.has("Makefile")
    return present and not any(map(_NEEDS_NETWORK_OR_ROOT.search, texts))
