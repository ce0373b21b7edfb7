"""Keeping secrets, and credentials in URLs, out of text."""

import codecs
import re
from collections.abc import Callable, Iterable
from urllib.parse import unquote

MASK = "***"
_CREDENTIALS = re.compile(r"(?<=://)[^/\s\"'<>]+(?=@)")
_LONGEST_LINE = 1 << 16
_SHORTEST_PART = 8
"""A line of a longer secret is masked alone from this length on; a key file's `{` is no secret."""


def mask_urls(text: str) -> str:
    return _CREDENTIALS.sub(MASK, text) if "@" in text else text


def without_credentials(url: str) -> str:
    """The URL as it may be stored. An ssh user name is part of the address, and stays."""
    return re.sub(r"^(https?://)[^/\s]+@", r"\1", url)


def credentials(text: str) -> list[str]:
    """The passwords, or lone tokens, of the URLs in the text."""
    found = [userinfo.split(":", 1)[-1] for userinfo in _CREDENTIALS.findall(text)]
    return [form for secret in found if len(secret) > 3 for form in (secret, unquote(secret))]


class Masker:
    """Replaces known values, also where a line break cuts one into pieces."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        values = {secret.strip() for secret in secrets} - {""}
        values |= {line.strip() for v in values for line in v.splitlines() if len(line.strip()) >= _SHORTEST_PART}
        self.values = sorted(values, key=len, reverse=True)
        self._joined = [re.sub(r"[\r\n]", "", value) for value in self.values]
        self._pattern = re.compile("|".join(r"[\r\n]*".join(map(re.escape, v)) for v in self._joined))

    def __call__(self, text: str) -> str:
        return mask_urls(self._pattern.sub(MASK, text) if self.values else text)

    def safe_cut(self, text: str, cut: int) -> int:
        """The last position, up to `cut`, that splits no secret, whatever text follows."""
        if not self.values:
            return cut
        position, tail = len(text), ""
        while position and len(tail) < len(self._joined[0]):
            position -= 1
            if text[position] not in "\r\n":
                tail = text[position] + tail
                if any(value != tail and value.startswith(tail) for value in self._joined):
                    cut = min(cut, position)
        return next((m.start() for m in self._pattern.finditer(text) if m.start() < cut < m.end()), cut)


class MaskedLines:
    """Turns a process's bytes into masked text, and hands it on in whole lines."""

    def __init__(self, masker: Masker, output: Callable[[str], None]) -> None:
        self._masker = masker
        self._output = output
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""

    def feed(self, data: bytes) -> None:
        text = self._held + self._decoder.decode(data)
        cut = self._masker.safe_cut(text, len(text))
        line_end = max(text.rfind("\n", 0, cut), text.rfind("\r", 0, max(cut - 1, 0))) + 1
        if cut - line_end < _LONGEST_LINE:
            cut = self._masker.safe_cut(text, line_end)
        self._held = text[cut:]
        self._emit(text[:cut])

    def close(self) -> None:
        self._emit(self._held + self._decoder.decode(b"", final=True))
        self._held = ""

    def _emit(self, text: str) -> None:
        if text:
            self._output(self._masker(text if text.endswith("\n") else text + "\n"))
