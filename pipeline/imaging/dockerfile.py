"""Finds the files that a Dockerfile copies, and rejects instructions that Docker's classic builder mishandles."""

import json
import re
from collections.abc import Iterator

from pipeline.common.errors import ConfigError

_REFUSED = {
    r"RUN\s+--(mount|network|security)": "RUN's flags need BuildKit, and images use the classic builder",
    r"(COPY|ADD)\s+(--\S+\s+)*--(chmod|link|parents|exclude)": "this flag needs BuildKit. Use a RUN line after it",
    r"(RUN|COPY|ADD)\s(.*[^<])?<<-?\s*[\"']?[A-Za-z_]\w*[\"']?(\s|$)(?![^(]*\)\))": (
        "a heredoc needs BuildKit, and would silently make an empty file. COPY a file of the project instead"
    ),
    r"FROM\s": "set `base` in pipeline.toml in place of a FROM line",
    r"ARG\s+\w+_proxy\b": "remove this line. It would store the proxy's password in the image's history",
}


def instructions(dockerfile: str) -> Iterator[tuple[str, str]]:
    """Each instruction's first line, and its whole text."""
    code = "\n".join(line for line in dockerfile.splitlines() if not line.lstrip().startswith("#"))
    for instruction in re.split(r"(?<!\\)\n", code):
        if instruction.strip():
            yield instruction.strip().splitlines()[0], instruction.replace("\\\n", " ").strip()


def only_variables_and_packages(dockerfile: str) -> bool:
    """Whether none of its instructions can need what an earlier one installed."""
    return all(text.startswith(("ENV ", "RUN install-packages ")) for _, text in instructions(dockerfile))


def refuse_unsupported(dockerfile: str, template: str, source: str) -> None:
    for first, instruction in instructions(dockerfile):
        for pattern, reason in _REFUSED.items():
            if re.match(pattern, instruction, re.IGNORECASE):
                # Report the line of the template that begins most like the rendered instruction.
                lines = [line.strip() for line in source.splitlines()]
                scores = [
                    next((n for n, (a, b) in enumerate(zip(line, first, strict=False)) if a != b), len(line))
                    for line in lines
                ]
                raise ConfigError(f"{template}:{scores.index(max(scores)) + 1}: {first}: {reason}")


def copied(dockerfile: str) -> Iterator[str]:
    """The sources of COPY and ADD that lie in the build context."""
    for _, instruction in instructions(dockerfile):
        match = re.match(r"(?:COPY|ADD)\s+((?:--\S+\s+)*)(.*)", instruction, re.IGNORECASE)
        if match and "--from" not in match[1]:
            try:
                words = [str(word) for word in json.loads(match[2])]
            except (ValueError, TypeError):
                words = match[2].split()
            yield from (word.lstrip("/") for word in words[:-1] if "://" not in word)
