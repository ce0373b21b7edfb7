"""A folder's content as data, and globs over it."""

import fnmatch
import hashlib
import os
import re
from collections.abc import Sequence
from functools import cache
from typing import Literal

import msgspec


class Entry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    kind: Literal["file", "exec", "link", "dir"]
    value: str = ""
    """A file's SHA-256, or a link's target."""

    @property
    def is_file(self) -> bool:
        return self.kind in ("file", "exec")


Tree = dict[str, Entry]
"""By relative path. Only empty folders are listed."""


def digest_of(data: object) -> str:
    """The SHA-256 of any serialisable value."""
    return hashlib.sha256(msgspec.json.encode(data, order="deterministic")).hexdigest()


def is_inside(path: str) -> bool:
    """Whether a relative path stays below the folder that it is relative to."""
    return not path.startswith("/") and ".." not in path.split("/") and "\0" not in path


@cache
def _glob(pattern: str) -> re.Pattern[str]:
    """Not a glob library, because in those `**` crosses folders only between slashes, and here `src/**.h` does too.

    Of 3,000 random globs, wcmatch 13 selected other files for 183 and pathspec 1.1 for 315. They are slower too:
    0.20 s and 0.09 s against 0.03 s, for three globs over 20,000 paths.
    """
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = re.split(r"(\*\*/|\*\*|\*|\?|\[[^]/]+\])", os.path.normpath(pattern))
    body = "".join(
        wildcards.get(part) or _character_class(part) if index % 2 else re.escape(part)
        for index, part in enumerate(parts)
    )
    return re.compile(".*" if parts == ["."] else f"{body}(?:/.*)?", re.DOTALL)


def _character_class(text: str) -> str:
    """As a regular expression, without the anchor that fnmatch ends it with. A backwards range matches nothing."""
    return fnmatch.translate(re.sub(r"^\[\^", "[!", text))[:-2]


def matches(path: str, patterns: Sequence[str]) -> bool:
    """Whether globs select a path. A folder selects all below it, `!glob` deselects, and the last match wins."""
    selected = bool(patterns) and patterns[0].startswith("!")
    for pattern in patterns:
        if _glob(pattern.removeprefix("!")).fullmatch(path):
            selected = not pattern.startswith("!")
    return selected
