"""The text before a patch's diff, which says who wrote it and why."""

import re
from contextlib import suppress
from dataclasses import dataclass
from email.errors import HeaderParseError
from email.header import decode_header, make_header
from email.utils import format_datetime, parsedate_to_datetime
from pathlib import Path

from pipeline.agent.hunks import IGNORED_BY_GIT

_STARTS_DIFF = rb"---\r?$|diff |--- |Index: "
_LOOKS_LIKE_DIFF = re.compile(b"^(?:%s)" % b"|".join([_STARTS_DIFF, b"@@ -", *IGNORED_BY_GIT]), re.MULTILINE)
_STARTS_MAIL = re.compile(rb"^(?=From [0-9a-f]{40} )", re.MULTILINE)


@dataclass(frozen=True)
class Description:
    message: str
    author: str = ""
    """As `Name <address>`. Empty if it is unknown."""
    date: str = ""

    def git_variables(self) -> dict[str, str]:
        """With these, git makes a commit by this author."""
        name, _, address = self.author.removesuffix(">").rpartition("<")
        known = {"NAME": name.strip() or address, "EMAIL": address, "DATE": self.date}
        return {f"GIT_AUTHOR_{part}": value for part, value in known.items() if value and re.search(r"\w", address)}


def describe(name: str, patch: bytes) -> Description:
    fields, body = _split(_header(patch))
    subject = re.sub(r"^(\[[^]]*PATCH[^]]*\] *)+", "", _field(fields, "Subject"))
    date = ""
    with suppress(ValueError):
        if (parsed := parsedate_to_datetime(_field(fields, "Date"))).year > 1970:  # git takes no earlier one.
            date = format_datetime(parsed)
    author = re.sub(r'^"(.*)"(?= <)', r"\1", _field(fields, "From") or _field(fields, "Author"))
    message = f"{subject}\n\n{body}".strip() or Path(name).stem
    return Description(message.encode(errors="surrogateescape").decode(errors="replace"), author, date)


def with_diff(patch: bytes, diff: bytes) -> bytes:
    """The patch with its description and another diff."""
    return _join(_header(patch), diff)


def with_description(patch: bytes, description: Description, diff: bytes) -> bytes:
    """`patch` is empty for a new one. It keeps the fields that a commit does not have, such as `Forwarded:`."""
    fields = _split(_header(patch))[0]
    if description.author and description.author != describe("", patch).author:
        fields = _with_field(_with_field(fields, "From", description.author), "Date", description.date)
    subject, _, body = description.message.partition("\n\n")
    fields = _with_field(fields, "Subject", "[PATCH] " + subject.replace("\n", "\n "))
    return _join(f"{fields}\n{body}\n\n" if body else f"{fields}\n", diff)


def _header(patch: bytes) -> str:
    """Without the diffstat, which would go out of date. Of several mails, the later ones are quoted in the first."""
    mails = [mail for mail in _STARTS_MAIL.split(patch.removeprefix(b"\xef\xbb\xbf")) if mail]
    headers = [re.split(b"^(?:%s)" % _STARTS_DIFF, mail, maxsplit=1, flags=re.MULTILINE)[0] for mail in mails]
    quoted = [re.sub(rb"(?m)^(?=[^\r\n])", b"    ", header) for header in headers[1:]]
    return b"\n".join([*headers[:1], *quoted]).replace(b"\r\n", b"\n").decode(errors="surrogateescape")


def _split(header: str) -> tuple[str, str]:
    """The lines of a mail's fields, and the rest. Without a subject, all is the rest."""
    fields = re.match(r"(?s:.*?)^Subject: .*\n?(?:.+\n?)*", header, re.MULTILINE)
    return (fields[0].removesuffix("\n") + "\n", header[fields.end() + 1 :]) if fields else ("", header)


def _find(fields: str, name: str) -> re.Match[str] | None:
    return re.search(rf"^{name}: (.*(?:\n[ \t].*)*)\n", fields, re.MULTILINE)


def _field(fields: str, name: str) -> str:
    value = " ".join(found[1].split()) if (found := _find(fields, name)) else ""
    with suppress(HeaderParseError, LookupError, UnicodeError):
        return str(make_header(decode_header(value)))
    return value


def _with_field(fields: str, name: str, value: str) -> str:
    start, end = found.span() if (found := _find(fields, name)) else (len(fields), len(fields))
    return f"{fields[:start]}{name}: {value}\n{fields[end:]}"


def _join(header: str, diff: bytes) -> bytes:
    """git would apply a diff that a message quotes, unless it is indented."""
    paragraphs = [
        re.sub(rb"(?m)^(?!(?:Subject|From|Date): )(?=.)", b"    ", each) if _LOOKS_LIKE_DIFF.search(each) else each
        for each in header.encode(errors="surrogateescape").split(b"\n\n")
    ]
    return b"\n\n".join(paragraphs) + diff
