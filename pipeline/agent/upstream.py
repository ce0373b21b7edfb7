"""An upstream in a git index: its files as patched so far, and their earlier versions."""

from __future__ import annotations

import hashlib
import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .git import GitError
from .repository import LocalRepository

_MOST_VERSIONS = 200
_SUBMODULE = "160000"


class File(NamedTuple):
    mode: str
    text: bytes


def blob_hash(text: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(text) + text).hexdigest()


class Upstream:
    def __init__(self, repository: LocalRepository, source: dict[str, Any]) -> None:
        """Fill the index with the upstream, its submodules as plain folders, and a local checkout's edits."""
        self.repository = repository
        self.patched_versions: dict[str, list[bytes]] = {}
        """For each path, what earlier patches made of the versions that they were written for."""
        self._commits = {os.path.join(each["path"], ""): each["commit"] for each in source["repositories"]}
        self._logs: dict[str, list[tuple[str, str, str]]] = {}
        top, *submodules = source["repositories"]
        repository.create([each["mirror"] for each in source["repositories"]], top["commit"], top["tags"])
        repository.git("read-tree", top["commit"])
        for submodule in submodules:
            repository.git("update-index", "--force-remove", "--", submodule["path"])
            repository.git("read-tree", f"--prefix={submodule['path']}/", submodule["commit"])
        edits: dict[str, File | None] = {}
        for edit in source["edits"]:
            content = Path(edit["file"]).read_bytes() if edit["file"] else os.fsencode(edit["link"])
            edits[edit["path"]] = None if edit["mode"] == "0" else File(edit["mode"], content)
        self.write(edits)

    def write(self, files: Mapping[str, File | None]) -> None:
        """Put the files into the index. None removes one."""
        records = []
        for path, file in files.items():
            if file and file.mode == _SUBMODULE:
                name = file.text.split()[-1].decode()
            else:
                name = self.repository.git("hash-object", "-w", "--stdin", stdin=file.text if file else b"")
            records.append(f"{file.mode if file else 0} {name}\t{path}\0")
        if records:
            self.repository.git("update-index", "-z", "--index-info", stdin=os.fsencode("".join(records)))

    def entries(self, *paths: str) -> dict[str, list[str]]:
        """The mode and hash of each file at these paths, or in these folders."""
        listing = self.repository.git("--literal-pathspecs", "ls-files", "-z", "--stage", "--", *paths)
        return {entry.split("\t", 1)[1]: entry.split()[:2] for entry in listing.split("\0")[:-1]}

    def file(self, path: str, likely_text: bytes = b"") -> File | None:
        """`likely_text` spares a call of git if it is right."""
        entry = self.entries(path).get(path)
        if entry is None:
            return None
        if entry[0] == _SUBMODULE:
            return File(entry[0], f"Subproject commit {entry[1]}\n".encode())
        if entry[1] == blob_hash(likely_text):
            return File(entry[0], likely_text)
        return File(entry[0], self.repository.git_bytes("cat-file", "blob", entry[1]))

    def submodule_commit(self, path: str) -> str | None:
        """The commit of the submodule whose files are in this folder."""
        return self._commits.get(f"{path}/")

    def blobs(self, names: list[str]) -> list[bytes | None]:
        """The content for each hash, or None if git has no such blob."""
        asked = "".join(f"{name}\n" for name in names).encode()
        output = io.BytesIO(self.repository.git_bytes("cat-file", "--batch", stdin=asked))
        found = []
        for header in map(bytes.split, output):
            content = output.read(int(header[2]) + 1)[:-1] if header[2:] else None
            found.append(content if header[1] == b"blob" else None)
        return found

    def versions(self, path: str) -> list[tuple[str, bytes]]:
        """The commits that wrote the file, each with its content, newest first."""
        log = self._log(path)
        texts = self.blobs([blob for _, _, blob in log])
        return [(log[number][0], text) for number, text in enumerate(texts) if text is not None]

    def follow(self, path: str) -> tuple[str, str]:
        """The file's last path after upstream's renames, and the commit that deleted it, if one did."""
        seen = set()
        while path not in seen and path not in self.entries(path):
            seen.add(path)
            log = self._log(path)
            if not log or log[0][1] != "D":
                break
            commit, prefix = log[0][0], self._prefix(path)
            options = ["-r", "-z", "--name-status", "--find-renames", "-l0", "--diff-filter=R"]
            fields = self.repository.git("diff-tree", *options, f"{commit}^", commit).split("\0")
            renames = {prefix + fields[at]: prefix + fields[at + 1] for at in range(1, len(fields), 3)}
            if path not in renames:
                return path, commit
            path = renames[path]
        return path, ""

    def _prefix(self, path: str) -> str:
        """The folder of the submodule that holds the path."""
        return max((prefix for prefix in self._commits if path.startswith(prefix)), key=len)

    def _log(self, path: str) -> list[tuple[str, str, str]]:
        """The commit, status letter and blob of each change to the file on the upstream's main line."""
        if path not in self._logs:
            prefix = self._prefix(path)
            command = ["--literal-pathspecs", "log", "-z", "--format=%H", "--raw", "--no-abbrev", "--no-renames", "-m"]
            command += ["--first-parent", f"-{_MOST_VERSIONS}", self._commits[prefix], "--", path[len(prefix) :]]
            try:
                fields = iter(self.repository.git(*command).split("\0"))
            except GitError:
                if not prefix:
                    raise
                fields = iter([])  # A submodule of a local checkout may be a shallow clone.
            self._logs[path], commit = [], ""
            for entry in map(str.split, fields):
                if len(entry) == 1:
                    commit = entry[0]
                elif entry and prefix + next(fields) == path:
                    self._logs[path].append((commit, entry[4], entry[3]))
        return self._logs[path]
