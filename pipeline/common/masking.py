"""Replaces secrets, and the credentials in URLs, with `***` in logs and stored files."""

import base64
import codecs
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from urllib.parse import quote, unquote

MASK = "***"
_CREDENTIALS = re.compile(
    r"""(?:(?<=http://)|(?<=https://)|(?<=://)(?=[^/\s"'<>:]*:[^/\s"'<>]+@))[^/\s"'<>]+(?=@)""", re.IGNORECASE
)
"""What stands before the `@` of an http(s) URL, or of another URL that has a password. An ssh user is no secret."""
SHORTEST = 6
"""Masking a shorter value inside other words would garble logs, and so give it away. It is masked as a whole word."""
_LONGEST_LINE = 1 << 16
_SHORTEST_PART = 8
"""Single lines and encodings of a secret are masked from this length on, so that a key file's `{` is not."""
_SHORTEST_SUBSTRING = 10
"""Any substring of a token this long is masked, because tools such as pytest print the ends of a long string."""
_WORD = re.compile(r"[A-Za-z_-]{1,16}")
_TOKEN = re.compile(rf"(?!.*://)\S{{{_SHORTEST_SUBSTRING},512}}")


def mask_urls(text: str) -> str:
    return _CREDENTIALS.sub(MASK, text) if "@" in text else text


def without_credentials(url: str) -> str:
    """The URL as it may be stored. An ssh user name is part of the address, and stays."""
    return re.sub(r"^(https?://)[^/\s]+@", r"\1", url)


def credentials(text: str) -> list[str]:
    """The password of each URL in the text, or the user name of an http(s) URL that has none, which is a token."""
    found = [password or user for user, _, password in (each.partition(":") for each in _CREDENTIALS.findall(text))]
    return [form for secret in found if len(secret) > 3 for form in (secret, unquote(secret))]


def encodings(secret: str) -> Iterator[str]:
    """The secret URL-quoted, JSON-escaped and in base64. Base64 has three forms, depending on the secret's offset."""
    data = secret.encode(errors="surrogateescape")
    forms = [quote(data, safe=""), json.dumps(secret)[1:-1]]
    forms += [base64.b64encode(data[start : len(data) - (len(data) - start) % 3]).decode() for start in range(3)]
    return (form for form in forms if len(form) >= _SHORTEST_PART)


def _substring_spans(token: str, text: str) -> Iterator[tuple[int, int]]:
    """The spans of `text` that are long substrings of the token, found by searching for blocks of half that length."""
    half = _SHORTEST_SUBSTRING // 2
    for offset in range(0, len(token) - half + 1, half):
        at = text.find(anchor := token[offset : offset + half])
        while at >= 0:
            start, end, shift = at, at + half, offset - at
            while start > 0 and start + shift > 0 and text[start - 1] == token[start + shift - 1]:
                start -= 1
            while end < len(text) and end + shift < len(token) and text[end] == token[end + shift]:
                end += 1
            if end - start >= _SHORTEST_SUBSTRING:
                yield start, end
            at = text.find(anchor, at + 1)


def _pattern(secret: str) -> str:
    wrapped = r"[\r\n]*".join(map(re.escape, secret))
    return wrapped if len(secret) >= SHORTEST else rf"(?<!\w){wrapped}(?!\w)"


class Masker:
    """Masks the given secrets, also where they are split across lines, encoded or only partly printed."""

    def __init__(self, secrets: Iterable[str] = (), *, substrings: bool = True) -> None:
        self._secrets = {secret.strip() for secret in secrets} - {""}
        self._tokens = [secret for secret in self._secrets if substrings and _TOKEN.fullmatch(secret)]
        values = self._secrets | {form for v in self._secrets for form in encodings(v)}
        values |= {line.strip() for v in values for line in v.splitlines() if len(line.strip()) >= _SHORTEST_PART}
        self.values = sorted(values, key=len, reverse=True)
        self._joined = [re.sub(r"[\r\n]", "", value) for value in self.values]
        self._pattern = re.compile("|".join(map(_pattern, self._joined)))

    def __call__(self, text: str) -> str:
        return mask_urls(self._without_secrets(text))

    @property
    def exact(self) -> "Masker":
        """A masker for whole, long secrets. A stored plan must still run if a secret contains one of its words."""
        return Masker((secret for secret in self._secrets if len(secret) >= SHORTEST), substrings=False)

    def in_test_id(self, test_id: str) -> str:
        """Mask a test's parameters. Its name, such as `test_deploy`, stays even if a secret is that word."""
        if (whole := self(test_id)) == test_id or self._no_words(test_id) == whole:
            return whole
        name, parameters = re.split(r"(?=[\[(\s]|\Z)", test_id, maxsplit=1)
        return self._no_words(name) + self(parameters)

    @cached_property
    def _no_words(self) -> "Masker":
        return Masker(secret for secret in self._secrets if not _WORD.fullmatch(secret))

    def replacements(self) -> dict[bytes, bytes]:
        """What to replace in a file that must still work. A short password, such as `pass`, counts only in a URL."""
        return {
            form.format(value).encode(errors="surrogateescape"): form.format(MASK).encode()
            for value in self.values
            for form in (["{}"] if len(value) >= SHORTEST else [":{}@", "//{}@", "//{}:@"])
        }

    def _without_secrets(self, text: str) -> str:
        text = self._pattern.sub(MASK, text) if self.values else text
        kept, position = list[str](), 0
        for start, end in sorted(span for token in self._tokens for span in _substring_spans(token, text)):
            if start >= position:
                kept += [text[position:start], MASK]
            position = max(position, end)
        return "".join([*kept, text[position:]])

    def safe_cut(self, text: str, cut: int) -> int:
        """The last position up to `cut` that is not inside a secret, even one that later text may complete."""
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


def _line_end(text: str, limit: int) -> int:
    """The end of the last whole line before `limit`. A final CR does not count, since its LF may still come."""
    return max(text.rfind("\n", 0, limit), text.rfind("\r", 0, max(limit - 1, 0))) + 1


class MaskedLines:
    """Decodes a process's output, masks it, and passes it on in whole lines."""

    def __init__(self, masker: Masker, output: Callable[[str], None]) -> None:
        self._masker = masker
        self._output = output
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""

    def feed(self, data: bytes) -> None:
        text = self._held + self._decoder.decode(data)
        cut = self._masker.safe_cut(text, len(text))
        line_end = _line_end(text, cut)
        while (before := self._masker.safe_cut(text, line_end)) < line_end:  # A secret spans that line's end.
            line_end = _line_end(text, before)
        if cut - line_end < _LONGEST_LINE:
            cut = line_end
        self._held = text[cut:]
        self._emit(text[:cut])

    def close(self) -> None:
        self._emit(self._held + self._decoder.decode(b"", final=True))
        self._held = ""

    def _emit(self, text: str) -> None:
        if text:
            self._output(self._masker(text if text.endswith("\n") else text + "\n"))
