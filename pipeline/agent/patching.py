"""Applies a patch series to a git index. No file is touched, so a failed series leaves nothing half-patched."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

from .git import GitError
from .repository import LocalRepository

_EDITOR_MISTAKES = {
    rb"\A.{0,8}\0": "it is UTF-16: save it as UTF-8",
    rb"\r\+\+\+ ": "its lines end in CR alone: save it with LF",
    rb"^\+\+\+ [^\t\n]* $": "spaces were added to the ends of its lines",
}


def start(repository: LocalRepository, source: dict[str, Any]) -> None:
    """Fill the index with the upstream, its submodules as plain folders, and a local checkout's edits."""
    top, *submodules = source["repositories"]
    repository.create([each["mirror"] for each in source["repositories"]], top["commit"], top["tags"])
    repository.git("read-tree", top["commit"])
    for submodule in submodules:
        repository.git("update-index", "--force-remove", "--", submodule["path"])
        repository.git("read-tree", f"--prefix={submodule['path']}/", submodule["commit"])
    records = []
    for edit in source["edits"]:
        content = Path(edit["file"]).read_bytes() if edit["file"] else os.fsencode(edit["link"])
        blob = repository.git("hash-object", "-w", "--stdin", stdin=content)
        records.append(f"{edit['mode']} {blob}\t{edit['path']}\0")
    if records:
        repository.git("update-index", "-z", "--index-info", stdin=os.fsencode("".join(records)))


def variants(data: bytes) -> list[tuple[bytes, str]]:
    """The forms in which to try a patch that an editor may have altered, likeliest first, each with a remark."""
    data = data[3:] if data.startswith(b"\xef\xbb\xbf") else data
    crlf = _saved_with_crlf(data)
    data += b"" if data.endswith(b"\n") else b"\r\n" if crlf else b"\n"
    # Try LF first: applied unchanged, the patch would put CRs into the files that it creates.
    as_lf = (data.replace(b"\r\n", b"\n"), "it was saved with CRLF line ends, and was read as LF")
    return [as_lf, (data, "")] if crlf else [(data, "")]


def apply(repository: LocalRepository, name: str, data: bytes, strip: int) -> tuple[str, str]:
    """Returns the outcome ("applied", "contained" if upstream has the change, or "failed") and an explanation."""
    forms = variants(data)
    command = ["apply", "--cached", "--whitespace=nowarn", f"-p{strip}"]
    errors = []
    for form, remark in forms:
        try:
            repository.git(*command, stdin=form)
            return "applied", remark
        except GitError as error:
            errors.append(str(error))
    for form, _ in forms:
        try:
            repository.git(*command, "--reverse", "--check", stdin=form)
            return "contained", "upstream already contains it"
        except GitError:
            pass
    number = re.fullmatch(r"([1-9]\d*)\.diff", os.path.basename(name))
    if number and repository.git("log", "-1", "--format=%H", "-F", f"--grep=(#{number[1]})", "HEAD"):
        return "contained", f"pull request #{number[1]} has landed"
    return "failed", _explain(errors[0], forms[0][0]) + ("; it has CRLF line ends" if len(forms) > 1 else "")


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
    start(repository, spec)
    outcomes = []
    for each in spec["patches"]:
        outcome, detail = apply(repository, each["name"], Path(each["file"]).read_bytes(), each["strip"])
        outcomes.append({"name": each["name"], "outcome": outcome, "detail": detail})
    tree = repository.git("write-tree")
    (repository.git_dir / "objects/info/alternates").unlink()
    (repository.git_dir / "objects").rename("out/objects")
    Path("out/patched.json").write_text(json.dumps({"tree": tree, "patches": outcomes}))
