"""Reads a patch as one change for each file, and finds where its hunks belong in a version of that file."""

from __future__ import annotations

import io
import os
import re
from dataclasses import dataclass, field, replace

from .git import GitError
from .repository import LocalRepository

_RANGES = re.compile(rb"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@(.*)")
_ABSENT = rb"(/dev/null|.*\t(1970-01-01|1969-12-31) )"
_GIT_HEADER = re.compile(rb"(old|new|new file|deleted file) mode |(copy|rename|index|---|\+\+\+) |(dis)?similarity ")
_BINARY_DATA = re.compile(rb"(GIT binary patch|(literal|delta) \d+|[A-Za-z][!-~]{5,})?\r?\n")
_MAIL_MESSAGE = re.compile(rb"^Subject: .*?^---\r?$", re.MULTILINE | re.DOTALL)
_END_OF_DIFFS = re.compile(rb"-- ?\r?$|From:? |Subject: |commit [0-9a-f]{7}")
_NO_CONTENT = "names a change without its content. Make the patch with `git diff --binary`, or delete the line"
_OTHER_FORMAT = "is part of a diff that is not in the unified format. Make it with `git diff` or `diff -u`"
IGNORED_BY_GIT = {
    rb"(Binary files|Files|Symbolic links) .+ and .+ differ\r?$": _NO_CONTENT,
    rb"Only in (\S+|.*/.*): .": _NO_CONTENT,
    rb"File .+ is a .+ while file .+ is a ": _NO_CONTENT,
    rb"Cannot display: file marked as a binary type": _NO_CONTENT,
    rb"\*\*\* .+\n--- .+\n\*{15}|\*{15}.*\n\*\*\* \d": _OTHER_FORMAT,
    rb"\d+(,\d+)?[acd]\d+(,\d+)?\r?\n[<>]": _OTHER_FORMAT,
}
"""What other diff programs write for a change, and `git apply` passes over as if it were a description."""


def lines_of(text: bytes) -> list[bytes]:
    """Only LF ends a line, as in git."""
    return io.BytesIO(text).readlines()


def enclosing(lines: list[bytes], at: int, first: bytes) -> dict[int, bytes]:
    """The lines that open the functions, classes and blocks around the line `first` at `at`, going by indentation."""
    found, depth = {}, len(first) - len(first.lstrip())
    for number in range(min(at, len(lines)) - 1, -1, -1):
        if not depth:
            break
        opening = re.match(rb"([ \t]*)[A-Za-z_$]", lines[number])
        if opening and len(opening[1]) < depth:
            found[number], depth = lines[number].strip(), len(opening[1])
    return found


@dataclass
class Hunk:
    old_start: int
    new_start: int
    """Both count from 0."""
    heading: bytes
    """The start of the enclosing function's first line, which git and `diff -p` write after the @@."""
    old: list[bytes] = field(default_factory=list)
    new: list[bytes] = field(default_factory=list)
    leading: int = 0
    trailing: int = 0
    """How many lines of context come before and after the changed lines."""

    def reversed(self) -> Hunk:
        return replace(self, old_start=self.new_start, new_start=self.old_start, old=self.new, new=self.old)

    def matches(self, lines: list[bytes]) -> list[int]:
        """Each place that has the old lines. As in git, a hunk from the start or end of a file must stay there."""
        size = len(self.old)
        last = len(lines) - size
        return [
            at
            for at in (range(last + 1) if self.trailing else [last])
            if at >= 0 and (self.old_start or not at) and lines[at : at + size] == self.old
        ]

    def scope(self, lines: list[bytes], at: int) -> dict[int, bytes]:
        changed = (line for line in self.new[self.leading :] + self.old[self.leading :] if line.strip())
        return enclosing(lines, at + self.leading, next(changed, b""))

    def is_in_other_function(self, lines: list[bytes], at: int) -> bool:
        scope = self.scope(lines, at)
        inside = bool(self.heading and scope) and min(scope) < at
        return inside and not any(line.startswith(self.heading) for line in scope.values())

    def place(self, lines: list[bytes], exact: bool) -> int | None:
        """The line that the hunk states or, unless `exact`, the only other place that it can mean."""
        found = self.matches(lines)
        own = [at for at in found if not self.is_in_other_function(lines, at)]
        done = [at for at in self.reversed().matches(lines) if not self.is_in_other_function(lines, at)]
        if self.old_start in own:
            return self.old_start
        if found and not own:
            headings = [at for at, line in enumerate(lines) if line.strip().startswith(self.heading)]
            # A diff driver may pass over the line that opens the block, and take the heading from further up.
            if self.old_start in found and not done and headings[:1] < [self.old_start]:
                return self.old_start
            if not headings:  # The function was renamed.
                own = found
        return own[0] if not exact and len(own) == 1 and all(abs(at - own[0]) < len(self.old) for at in done) else None


@dataclass
class Change:
    """What a patch does to one file."""

    text: bytes = b""
    strip: int = 1
    old: str | None = None
    new: str | None = None
    """The paths. `old` is None for a new file, and `new` for a deleted one."""
    steps: list[list[Hunk]] = field(default_factory=list)
    """The hunks of each diff. A patch of several commits can have several diffs for one file."""
    old_blob: str = ""
    new_blob: str = ""
    """The abbreviated hashes of the `index` line."""
    mode: str = ""
    """Set if the patch states a new one."""
    is_copy: bool = False
    is_binary: bool = False

    @property
    def path(self) -> str:
        return self.new or self.old or ""

    @property
    def hunks(self) -> list[Hunk]:
        return [hunk for step in self.steps for hunk in step]

    def reversed(self) -> Change:
        return replace(self, steps=[[hunk.reversed() for hunk in step] for step in self.steps[::-1]])

    def applied_to(self, text: bytes, exact: bool) -> bytes | None:
        """The patched text, or None if a hunk has no certain place in it."""
        for step in self.steps:
            lines, done = lines_of(text), 0
            result: list[bytes] = []
            places = [(hunk.place(lines, exact), hunk) for hunk in step]
            for at, hunk in sorted(places, key=lambda place: place[0] or 0):
                if at is None or at + hunk.leading < done:
                    return None
                result += lines[done : at + hunk.leading] + hunk.new[hunk.leading : len(hunk.new) - hunk.trailing]
                done = at + len(hunk.old) - hunk.trailing
            text = b"".join(result + lines[done:])
        return text


def count_diffs(data: bytes) -> int:
    """Raises GitError for a line that git would pass over."""
    return len(_sections(lines_of(data)))


def read_changes(repository: LocalRepository, data: bytes, strip: int) -> list[Change]:
    """Raises GitError unless git reads the whole patch. git reads the paths, with their quoting and its -p rules."""

    def paths(*options: str) -> list[str]:
        listing = repository.git_bytes("apply", "--numstat", "-z", f"-p{strip}", *options, stdin=data)
        return [os.fsdecode(entry.split(b"\t", 2)[2]) for entry in listing.split(b"\0")[:-1]]

    sections, new_paths = _sections(lines_of(data)), paths()
    if not sections or len(sections) != len(new_paths):
        raise GitError("its diffs cannot be told apart" if sections else "No valid patches")
    moves = re.search(rb"^(rename|copy) ", data, re.MULTILINE)
    old_paths = paths("--reverse")[::-1] if moves else new_paths
    changes: list[Change] = []
    for number, (header, body, hunks) in enumerate(sections):
        change = _change(header, hunks, old_paths[number], new_paths[number])
        change.text, change.strip = header + body, strip
        earlier = next((each for each in changes if _continues(each, change)), None)
        if earlier is None:
            changes.append(change)
        else:
            earlier.new, earlier.mode = change.new, change.mode or earlier.mode
            earlier.new_blob = change.new_blob if hunks or change.is_binary else earlier.new_blob
            earlier.steps += change.steps
            earlier.text += change.text
            earlier.is_binary |= change.is_binary
    return [change for change in changes if change.path]


def _continues(earlier: Change, change: Change) -> bool:
    """git reads the old file of a rename from before the patch if the patch gives that name to another file."""
    if change.is_copy or (change.old != change.new and change.old and change.new and earlier.old != earlier.new):
        return False
    return earlier.new == change.old and earlier.path == (change.old or change.new)


def _change(header: bytes, hunks: list[Hunk], old: str, new: str) -> Change:
    def find(pattern: bytes) -> str:
        match = re.search(b"^" + pattern, header, re.MULTILINE)
        return match[1].decode(errors="replace") if match else ""

    return Change(
        old=None if find(rb"(new file mode|--- %s)" % _ABSENT) else old,
        new=None if find(rb"(deleted file mode|\+\+\+ %s)" % _ABSENT) else new,
        steps=[hunks],
        old_blob=find(rb"index ([0-9a-f]+)\.\."),
        new_blob=find(rb"index [0-9a-f]+\.\.([0-9a-f]+)"),
        mode=find(rb"new (?:file )?mode (\d+)"),
        is_copy=bool(find(rb"(copy from) ")),
        is_binary=bool(find(rb"(GIT binary patch|Binary files )")),
    )


def _sections(lines: list[bytes]) -> list[tuple[bytes, bytes, list[Hunk]]]:
    """Each diff's header, the text of its hunks, and the hunks."""
    sections: list[tuple[bytes, bytes, list[Hunk]]] = []
    at = end = 0
    while at < len(lines):
        start = at
        if lines[at].startswith(b"diff --git "):
            at = _end_of_git_header(lines, at + 1)
        elif [line[:4] for line in lines[at : at + 3]] == [b"--- ", b"+++ ", b"@@ -"]:
            at += 2
        else:
            at += 1
            continue
        _refuse_ignored_changes(lines, end, start)
        body, hunks = at, []
        while at < len(lines) and _RANGES.match(lines[at]):
            hunk, at = _hunk(lines, at)
            hunks.append(hunk)
        sections.append((b"".join(lines[start:body]), b"".join(lines[body:at]), hunks))
        end = at
    _refuse_ignored_changes(lines, end, len(lines))
    return sections


def _end_of_git_header(lines: list[bytes], at: int) -> int:
    """A binary file's data counts as part of the header."""
    while at < len(lines) and _GIT_HEADER.match(lines[at]):
        at += 1
    if at < len(lines) and lines[at].startswith((b"Binary files ", b"Files ")):
        return at + 1
    if at < len(lines) and lines[at].startswith(b"GIT binary patch"):
        while at < len(lines) and _BINARY_DATA.match(lines[at]):
            at += 1
    return at


def _refuse_ignored_changes(lines: list[bytes], start: int, end: int) -> None:
    """Raises GitError if these lines, which belong to no diff, describe a change."""
    text = _MAIL_MESSAGE.sub(lambda mail: b"Subject: " + b"\n" * mail[0].count(b"\n"), b"".join(lines[start:end]))
    problems = {}
    for pattern, problem in IGNORED_BY_GIT.items():
        found = re.search(b"^(?:%s)" % pattern, text, re.MULTILINE)
        if found:
            problems[start + text.count(b"\n", 0, found.start())] = problem
    continues_hunk = True
    if start:
        for at in range(start, end):
            line = lines[at]
            if _END_OF_DIFFS.match(line):
                break
            continues_hunk &= line.startswith((b" ", b"+", b"-", b"\\")) or not line.strip()
            if line.startswith(b"+") or (continues_hunk and re.match(rb"-(?!--\s*$|-{7})", line)):
                problems.setdefault(at, "is outside every hunk. Correct the line counts in the @@ line above it")
    if problems:
        at = min(problems)
        raise GitError(f"line {at + 1} ({lines[at].strip().decode(errors='replace')}) {problems[at]}")


def _hunk(lines: list[bytes], at: int) -> tuple[Hunk, int]:
    """The hunk whose @@ line is at `at`, and the number of the line after it."""
    old_start, old_size, new_start, new_size, heading = _RANGES.findall(lines[at])[0]
    hunk, signs = Hunk(max(int(old_start) - 1, 0), max(int(new_start) - 1, 0), heading.strip()), b""
    at += 1
    while at < len(lines) and (len(hunk.old) < int(old_size or 1) or len(hunk.new) < int(new_size or 1)):
        sign, line = (b" ", b"\n") if lines[at] == b"\n" else (lines[at][:1], lines[at][1:])
        at += 1
        if at < len(lines) and lines[at].startswith(b"\\"):  # No newline at end of file
            line, at = line[:-1], at + 1
        signs += sign
        if sign != b"+":
            hunk.old.append(line)
        if sign != b"-":
            hunk.new.append(line)
    hunk.leading = len(signs) - len(signs.lstrip())
    hunk.trailing = len(signs.lstrip()) - len(signs.strip())
    return hunk, at
