"""Replaces secrets, and the credentials in URLs, with `***` in logs and stored files."""

import base64
import codecs
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from urllib.parse import quote, quote_plus, unquote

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
_TOKEN = re.compile(rf"(?!.*://)\S{{{_SHORTEST_SUBSTRING},}}")
_COMMON = re.compile(r".{,7}|[A-Za-z]{,12}|\d{,11}")
"""Values that any file may hold by chance."""
_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_MOST_KEYS = 4
"""A private key has dozens of parts, and each one that is searched for costs a pass over every file."""
_IN_A_URL = (":{}@", "//{}@", "//{}:@")
_PIECE = 24
"""Base64 is wrapped at 64 or 76 columns, so of two neighbouring pieces of up to this length, one stays whole."""
_SECRET_NAME = re.compile(
    r"(?i)(?:TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|(?:API|ACCESS|PRIVATE|SECRET)_?KEY"
    r"|(?<![a-z])(?:AUTH|PASS|PIN|PWD?))(?![a-z])"
)
_SETTING = re.compile(r"""(?<![\w.-])([\w.-]+)["']?(?:[ \t]*([=:>])[ \t]*|[ \t]+)(?="(.*?)"|'(.*?)'|(.{1,80}))""")
"""A name, a sign, and the value in quotes or the rest of the line, as in .env, .netrc, INI, JSON, YAML and XML."""
_MIXED = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[^\s/]{8,}")


def mask_urls(text: str) -> str:
    return _CREDENTIALS.sub(MASK, text) if "@" in text else text


def without_credentials(url: str) -> str:
    """The URL as it may be stored. An ssh user name is part of the address, and stays."""
    return re.sub(r"^(https?://)[^/\s]+@", r"\1", url)


def credentials(text: str) -> list[str]:
    """The password of each URL in the text, or the user name of an http(s) URL that has none, which is a token."""
    found = [password or user for user, _, password in (each.partition(":") for each in _CREDENTIALS.findall(text))]
    return [form for secret in found if len(secret) > 3 for form in (secret, unquote(secret))]


def random_parts(text: str) -> list[str]:
    """The runs of letters and digits that read like a generated key, and not like words or a version."""

    def is_random(run: str) -> bool:
        syllables = len(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", run))
        has_one_case = run in (run.lower(), run.upper())
        return len(run) >= (16 if has_one_case else 32) or (syllables >= 5 and syllables * 3 > len(run))

    return list(filter(is_random, re.findall(rf"{_UUID}|[A-Za-z0-9]{{8,}}", text)))


def is_named_secret(name: str, value: str | None = None) -> bool:
    """A word such as TOKEN ends the name. With a `value` that is no word, path or URL, it may stand anywhere in it."""
    is_setting = value is None or re.fullmatch(r"[A-Za-z]{,12}|[/~].*|.*://.*", value)
    return any(word.end() == len(name) or not is_setting for word in _SECRET_NAME.finditer(name))


def _passwords_in(secret: str) -> Iterator[str]:
    """What a person may have chosen, in a file of settings or in a login such as `user:password`."""
    for line in re.findall(r"(?m)^\s*([^#\s].*?)\r?$", secret):
        if re.fullmatch(r"""[^\s:="']+:(?!//)\S+""", line):
            yield from (line.partition(":")[2], line.rpartition(":")[2])
        for name, sign, double, single, rest in _SETTING.findall(line):
            whole = double or single or re.split(r"\s#|</" if sign else r"\s", rest)[0].strip()
            for value in {whole, double or single or re.split("[;,&]", whole)[0]}:
                if is_named_secret(name, value) or (sign and _MIXED.fullmatch(value)):
                    yield value


def _base64_forms(secret: str) -> Iterator[str]:
    """Three for each alphabet, depending on the secret's offset in what was encoded."""
    data = secret.encode(errors="surrogateescape")
    for start in range(3):
        whole_groups = data[start : len(data) - (len(data) - start) % 3]
        yield from (encode(whole_groups).decode() for encode in (base64.b64encode, base64.urlsafe_b64encode))


def _encodings(secret: str) -> set[str]:
    """The secret as a URL, JSON, XML or a test's id spells it, and in base64."""
    data = secret.encode(errors="surrogateescape")
    forms = [quote(data, safe=""), quote(data), quote_plus(data), json.dumps(secret)[1:-1], *_base64_forms(secret)]
    in_xml = secret.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    forms += [in_xml, in_xml.replace('"', "&quot;"), secret.encode("unicode_escape").decode()]
    return {form for form in forms if len(form) >= _SHORTEST_PART}


def _keys_in(secret: str) -> list[str]:
    """What is secret by itself in a key file, a header or a URL, the longest first."""
    if _TOKEN.fullmatch(secret) and not re.search(r"[\"':]", secret):
        return []
    parts = (part for part in random_parts(secret) if len(part) >= 16 and not part.isdigit())
    return sorted(parts, key=len, reverse=True)


class _Substrings:
    """Finds the long substrings of tokens. Each holds a block of half that length, which is quick to search for."""

    def __init__(self, tokens: Iterable[str]) -> None:
        self._substrings: set[str] = set()
        self._blocks: set[str] = set()
        size, half = _SHORTEST_SUBSTRING, _SHORTEST_SUBSTRING // 2
        for token in tokens:
            self._substrings.update(token[at : at + size] for at in range(len(token) - size + 1))
            self._blocks.update(token[at : at + half] for at in range(0, len(token) - half + 1, half))

    def starts(self, text: str) -> list[int]:
        size, found = _SHORTEST_SUBSTRING, set[int]()
        if len(text) < len(self._blocks):
            return [start for start in range(len(text)) if text[start : start + size] in self._substrings]
        for block in self._blocks:
            at = -1
            while (at := text.find(block, at + 1)) >= 0:
                near = range(max(at - size // 2, 0), at + 1)
                found.update(start for start in near if text[start : start + size] in self._substrings)
        return sorted(found)


def _begun(value: str, text: str) -> int:
    """The length of the longest start of the value, short of the whole, with which the text ends."""
    at = max(len(text) - len(value), -1)
    while (at := text.find(value[:4], at + 1)) >= 0:
        if value.startswith(text[at:]):
            return len(text) - at
    return next((size for size in (3, 2, 1) if size < len(value) and text.endswith(value[:size])), 0)


def _as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _pattern(secret: str) -> str:
    wrapped = r"[\r\n]*".join(map(re.escape, secret))
    return wrapped if len(secret) >= SHORTEST else rf"(?<!\w){wrapped}(?!\w)"


class Masker:
    """Masks the given secrets, also where they are split across lines, encoded or only partly printed.

    `withheld` are the host's variables whose values are not stored. Those are masked only whole, and in free text.
    """

    def __init__(
        self, secrets: Iterable[str] = (), withheld: Mapping[str, str] | None = None, *, substrings: bool = True
    ) -> None:
        given = {secret.strip() for secret in secrets} - {""}
        keys = [_keys_in(secret) for secret in given]
        self._secrets = given | {*credentials(" ".join(given)), *(key for own in keys for key in own[:_MOST_KEYS])}
        self._secrets |= {each for secret in given for each in _passwords_in(secret) if SHORTEST <= len(each) <= 64}
        tokens = [*filter(_TOKEN.fullmatch, self._secrets), *(key for own in keys for key in own)]
        self._substrings = _Substrings(tokens if substrings else ())
        values = self._secrets | {form for secret in self._secrets for form in _encodings(secret)}
        values |= {line.strip() for v in values for line in v.splitlines() if len(line.strip()) >= _SHORTEST_PART}
        self.values = sorted(values, key=len, reverse=True)
        self._joined = [re.sub(r"[\r\n]", "", value) for value in self.values]
        self.withheld = dict(withheld or {})
        lines = {line.strip() for value in self.withheld.values() for line in value.splitlines()}
        self._withheld_lines = sorted((line for line in lines if len(line) > 3), key=len, reverse=True)

    def __call__(self, text: str) -> str:
        return self.without_withheld(mask_urls(self.without_secrets(text)))

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(_pattern, self._joined)))

    @cached_property
    def exact(self) -> "Masker":
        """A masker for whole, long secrets. A stored plan must still run if a secret contains one of its words."""
        return Masker((secret for secret in self._secrets if len(secret) >= SHORTEST), substrings=False)

    @cached_property
    def in_names(self) -> "Masker":
        """A masker for the secrets that no name, status or hash could equal by chance."""
        rare = (each for each in self._secrets if not (_WORD.fullmatch(each) or _COMMON.fullmatch(each)))
        return Masker(rare, substrings=False)

    def in_test_id(self, test_id: str) -> str:
        """Mask a test's parameters. Its name, such as `test_deploy`, stays even if a secret is that word."""
        if (whole := self.without_secrets(test_id)) == test_id or self._no_words.without_secrets(test_id) == whole:
            return whole
        name, parameters = re.split(r"(?=[\[(\s]|\Z)", test_id, maxsplit=1)
        return self._no_words.without_secrets(name) + self.without_secrets(parameters)

    @cached_property
    def _no_words(self) -> "Masker":
        return Masker(secret for secret in self._secrets if not _WORD.fullmatch(secret))

    def replacements(self) -> dict[bytes, bytes]:
        """What to replace in a file that must still work. A short password, such as `pass`, counts only in a URL."""
        return {
            _as_bytes(form.format(value)): form.format(MASK).encode()
            for value in self.values
            for form in (["{}"] if len(value) >= SHORTEST else _IN_A_URL)
        }

    def search_terms(self, *, common_words: bool = False) -> set[bytes]:
        """What shows that a file holds a secret. A common word counts only in a URL, unless `common_words` is set."""
        terms = set[str]()
        for secret in self._secrets:
            if len(secret) < SHORTEST or (_COMMON.fullmatch(secret) and not common_words):
                terms.update(form.format(secret) for form in _IN_A_URL)
            else:
                terms.update([secret, *_encodings(secret)])
                narrow = next((end[-24:][:12] for end in self.generated_ends if end in secret), secret)
                terms.update(gap.join(narrow) for gap in ("\0", "\0\0\0"))  # UTF-16 and UTF-32.
                for form in _base64_forms(secret):
                    if (size := min(len(form) // 2, _PIECE)) >= _SHORTEST_PART:
                        terms.update([form[-2 * size : -size], form[-size:]])
        needed = (term for term in terms if not any(other in term and other != term for other in terms))
        return set(map(_as_bytes, needed))

    @cached_property
    def generated_ends(self) -> list[str]:
        """The last generated characters of each token. Its start may be public, as may lines of a PEM file."""
        pem, ends = "".join(secret for secret in self._secrets if "-----BEGIN" in secret), set[str]()
        for token in filter(_TOKEN.fullmatch, self._secrets):
            if token not in pem and (parts := [part for part in random_parts(token) if not part.isdigit()]):
                ends.add(token[token.index(parts[0]) : token.rindex(parts[-1]) + len(parts[-1])][-48:])
        return sorted(end for end in ends if len(end) >= 16 and not (end.isalpha() and end.islower()))

    def without_secrets(self, text: str) -> str:
        text = self._pattern.sub(MASK, text) if self.values else text
        kept, end = list[str](), None
        for start in self._substrings.starts(text):
            if end is None or start >= end:
                kept += [text[end or 0 : start], MASK]
            end = start + _SHORTEST_SUBSTRING
        return "".join([*kept, text[end:]])

    def without_withheld(self, text: str) -> str:
        for line in self._withheld_lines:
            if line in text:
                text = re.sub(rf"(?<!\w){re.escape(line)}(?!\w)", MASK, text)
        return text

    def safe_cut(self, text: str, cut: int) -> int:
        """The last position up to `cut` that is not inside a secret, even one that later text may complete."""
        if not self.values:
            return cut
        tail = text.replace("\r", "").replace("\n", "")[-len(self._joined[0]) :]
        if begun := max(_begun(value, tail) for value in self._joined):
            cut = min(cut, [at for at, char in enumerate(text) if char not in "\r\n"][-begun])
        return next((m.start() for m in self._pattern.finditer(text) if m.start() < cut < m.end()), cut)


def _line_end(text: str, limit: int) -> int:
    """The end of the last whole line before `limit`. A final CR does not count, since its LF may still come."""
    return max(text.rfind("\n", 0, limit), text.rfind("\r", 0, max(limit - 1, 0))) + 1


class MaskedLines:
    """Decodes a process's output, masks its secrets, and passes it on in whole lines."""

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
            self._output(mask_urls(self._masker.without_secrets(text if text.endswith("\n") else text + "\n")))
