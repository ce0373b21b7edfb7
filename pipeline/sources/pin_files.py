"""Pin files: one line that names the upstream commit to build against."""

import re
from dataclasses import dataclass

from msgspec.structs import replace

from pipeline.common.errors import ConfigError
from pipeline.model.plan import SourcePlan

_FORMS = "a full commit hash, a branch, tags/NAME, pull/N/head or #N for a pull request"


@dataclass(frozen=True)
class Pin:
    ref: str | None = None
    pull_request: int | None = None


def is_commit(ref: str) -> bool:
    return re.fullmatch(r"[0-9a-fA-F]{40}", ref) is not None


def is_ref(ref: str) -> bool:
    """Whether git accepts the name. A leading dash is refused too, since git would read it as an option."""
    return bool(ref) and not re.search(r"^[-+/.#]|[\x00-\x20\x7f~^:?*[\\]|\.\.|@\{|//|/\.|[/.]$|\.lock(/|$)", ref)


def parse_ref(text: str, where: str) -> Pin:
    if match := re.fullmatch(r"#([1-9]\d*)", text):
        return Pin(pull_request=int(match[1]))
    if match := re.fullmatch(r"((?:refs/)?pull/\d+/(?:head|merge))(?::\S+)?", text):
        return Pin(ref=match[1])
    if not is_ref(text):
        raise ConfigError(f"{where}: {text[:80]!r} is not {_FORMS}")
    return Pin(ref=text.lower() if is_commit(text) else text)


def at_ref(source: SourcePlan, text: str, where: str) -> SourcePlan:
    """The source at a ref that the user gave. A pull request stands in for the source's own ref until it is merged."""
    pin = parse_ref(text, where)
    return replace(source, ref=pin.ref or source.ref, pull_request=pin.pull_request)


def pin_of(source: SourcePlan) -> str:
    return f"#{source.pull_request}" if source.pull_request else source.ref


def parse_pin(text: str, where: str) -> Pin:
    """An invalid file is an error. Falling back to the default ref would test the wrong upstream and pass."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if any(line.startswith(("<<<<<<<", "=======", ">>>>>>>")) for line in lines):
        raise ConfigError(f"{where}: contains the markers of a merge conflict")
    pins = [re.sub(r"\s+#.*", "", line) for line in lines if not re.match(r"#+($|[^#\d])", line)]
    if not pins:
        raise ConfigError(f"{where}: contains no pin. Write {_FORMS}, or delete the file")
    if len(pins) > 1:
        raise ConfigError(f"{where}: contains {len(pins)} pins ({pins[0]!r}, {pins[1]!r}). Keep one")
    if pins[0].isdigit() and not is_commit(pins[0]):
        raise ConfigError(f"{where}: {pins[0]} is ambiguous. Write #{pins[0]} for a pull request, or a full hash")
    return parse_ref(pins[0], where)
