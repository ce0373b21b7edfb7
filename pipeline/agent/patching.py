"""Applies a patch series to a git index. No file is touched, so a failed series leaves nothing half-patched."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from .git import GitError
from .hunks import count_diffs, lines_of, read_changes
from .repository import LocalRepository
from .three_way import Merge, merge
from .upstream import File, Upstream, blob_hash

_EDITOR_MISTAKES = {
    rb"\A.{0,8}\0": "it is UTF-16: save it as UTF-8",
    rb"\r\+\+\+ ": "its lines end in CR alone: save it with LF",
    rb"^\+\+\+ [^\t\n]* $": "spaces were added to the ends of its lines",
}


def variants(data: bytes) -> list[tuple[bytes, str]]:
    """The forms in which to try a patch that an editor may have altered, likeliest first, each with a remark."""
    data = data[3:] if data.startswith(b"\xef\xbb\xbf") else data
    crlf = _saved_with_crlf(data)
    data += b"" if data.endswith(b"\n") else b"\r\n" if crlf else b"\n"
    # Try LF first: applied unchanged, the patch would put CRs into the files that it creates.
    as_lf = (data.replace(b"\r\n", b"\n"), "it was saved with CRLF line ends, and was read as LF")
    return [as_lf, (data, "")] if crlf else [(data, "")]


def apply(upstream: Upstream, data: bytes, strip: int) -> tuple[str, str]:
    """Returns the outcome ("applied", "contained" if upstream has the change, or "failed") and an explanation."""
    forms = variants(data)
    errors = []
    for form, remark in forms:
        try:
            outcome, detail = _apply_form(upstream, form, strip)
        except GitError as error:
            outcome, detail = "failed", _explain(str(error), form)
        if outcome != "failed":
            return outcome, "; ".join(filter(None, [detail, remark]))
        errors.append(detail)
    return "failed", errors[0] + ("; it has CRLF line ends" if len(forms) > 1 else "")


def apply_at_once(upstream: Upstream, series: list[bytes], strip: int) -> bool:
    """`apply` starts git five times for each patch. This does it once for all, and says whether it could.

    It can if each file is edited by one patch, at exactly the lines that it states. Otherwise it changes nothing.
    """
    repository, joined = upstream.repository, b"".join(series)
    try:
        counts, changes = list(map(count_diffs, series)), read_changes(repository, joined, strip)
        if 0 in counts or sum(counts) != len(changes) or any(variants(data) != [(data, "")] for data in series):
            return False
        paths = [change.path for change in changes]
        found = upstream.entries(*paths)
        if found.keys() != {*paths} or len(found) != len(paths):
            return False
        results = {}
        for change, text in zip(changes, upstream.blobs([found[path][1] for path in paths])):
            mode, blob = found[change.path]
            is_edit = change.old == change.new and change.hunks and not change.mode and blob.startswith(change.old_blob)
            result = change.applied_to(text, exact=True) if is_edit and text else None
            if result is None or change.reversed().applied_to(text or b"", exact=True) is not None:
                return False
            results[change.path] = File(mode, result)
        repository.git("apply", "--cached", "--whitespace=nowarn", f"-p{strip}", stdin=joined)
    except (GitError, OSError):  # The second if there are too many paths for a command line.
        return False
    applied = upstream.entries(*paths)
    upstream.write({path: file for path, file in results.items() if applied[path][1] != blob_hash(file.text)})
    return True


def _apply_form(upstream: Upstream, data: bytes, strip: int) -> tuple[str, str]:
    """A patch must apply as `git apply` sees it. The merges tell whether it is needed, and where its hunks belong."""
    merges = [merge(upstream, change) for change in read_changes(upstream.repository, data, strip)]
    if merges and all(each.evidence for each in merges):
        return "contained", "; ".join(each.evidence for each in merges)
    remarks = [each.remark for each in merges if each.remark]
    if any(upstream.submodule_commit(each.path) and not each.evidence for each in merges):
        return "failed", "; ".join(remarks)
    if added := [each.path for each in merges if each.change.mode == "160000" and not each.evidence]:
        return "failed", f"the submodule {added[0]} that it adds would stay empty. Make that a source instead"
    contained = [each.path for each in merges if each.evidence]
    if contained:
        remarks.append(f"upstream has only a part of it, in {', '.join(contained)}")
    edited = [each for each in merges if each.change.old and each.change.new and each.change.hunks]
    doubts = [
        f"{each.path}: the lines that it changes are in another place, which may not be the one that it means"
        for each in edited
        if each.result is None and not _has_only_moved(each)
    ]
    is_refused = bool(doubts) or any(each.evidence for each in edited)
    command = ["apply", "--cached", "--whitespace=nowarn", f"-p{strip}", *(["--check"] if is_refused else [])]
    try:
        upstream.repository.git(*command, stdin=data)
    except GitError as error:
        return "failed", "; ".join([_explain(str(error), data), *remarks])
    if is_refused:
        return "failed", "; ".join(doubts + remarks)
    corrected = {}
    for each in edited:
        file = upstream.file(each.change.path, each.result or b"")
        if file and each.result is not None and each.result != file.text:
            corrected[each.change.path] = File(file.mode, each.result)
    upstream.write(corrected)
    return "applied", f"a three-way merge placed its hunks in {', '.join(corrected)}" if corrected else ""


def _has_only_moved(found: Merge) -> bool:
    """Code that upstream moved conflicts in a merge. It is still the same code if no version has it twice."""
    if found.current is None or found.base is None or found.change.applied_to(found.current.text, exact=False) is None:
        return False
    versions = [lines_of(found.base), lines_of(found.current.text)]
    return all(len(hunk.matches(lines)) == 1 for hunk in found.change.steps[0] for lines in versions)


def _saved_with_crlf(data: bytes) -> bool:
    """Checks only the header lines, because a valid patch for a CRLF file has CRs in its hunks."""
    return re.search(rb"^(diff --git |\+\+\+ ).*\r\n", data, re.MULTILINE) is not None


def _explain(message: str, data: bytes) -> str:
    """Rewrite the errors of `git apply` for the user, adding each failed hunk's number."""
    causes = []
    for line in message.splitlines():
        failed = re.match(r"error: patch failed: (.*):(\d+)$", line)
        if failed:
            causes.append(
                f"{failed[1]}: hunk {_hunk_number(data, failed[1], failed[2])} (line {failed[2]}) does not apply"
            )
        elif "No valid patches" in line:
            causes.append("it contains no diff")
        elif not line.endswith("patch does not apply"):
            causes.append(re.sub(r"^(error|fatal): ", "", line).replace(" in index", " upstream"))
    causes += [cause for sign, cause in _EDITOR_MISTAKES.items() if re.search(sign, data, re.MULTILINE)]
    return "; ".join(causes) or message


def _hunk_number(data: bytes, file: str, line: str) -> str:
    for section in re.split(r"^(?=--- .*\n\+\+\+ )", data.decode(errors="replace"), flags=re.MULTILINE):
        starts = re.findall(r"^@@ -(\d+)", section, re.MULTILINE)
        if line in starts and section.split("\n")[0].split("\t")[0].endswith(file):
            return f"#{starts.index(line) + 1}"
    return "?"


def patch(spec: dict[str, Any]) -> None:
    """Write the patched tree's hash, each patch's outcome and the new git objects to out/."""
    repository = LocalRepository(Path("scratch/patching"))
    upstream = Upstream(repository, spec)
    series = [Path(each["file"]).read_bytes() for each in spec["patches"]]
    strips = {each["strip"] for each in spec["patches"]}
    is_done, outcomes = len(strips) == 1 and apply_at_once(upstream, series, *strips), []
    for each, data in zip(spec["patches"], series):
        outcome, detail = ("applied", "") if is_done else apply(upstream, data, each["strip"])
        outcomes.append({"name": each["name"], "outcome": outcome, "detail": detail})
    tree = repository.git("write-tree")
    (repository.git_dir / "objects/info/alternates").unlink()
    (repository.git_dir / "objects").rename("out/objects")
    Path("out/patched.json").write_text(json.dumps({"tree": tree, "patches": outcomes}))
