"""The one place through which data leaves the machine: records, plans, bundles, exports, caches and releases.

Text is masked. Files that people only read are masked too. Files that are built upon or installed cannot be changed, so
one that holds a secret is refused.
"""

import os
from pathlib import Path
from typing import TypeVar

import msgspec

from pipeline.common.errors import WorkFailed
from pipeline.common.masking import Masker
from pipeline.model.trees import Entry, Tree, digest_of
from pipeline.storage.files import write_atomically
from pipeline.storage.redaction import redacted
from pipeline.storage.results import Result
from pipeline.storage.store import Store

T = TypeVar("T")

_LEFT_OUT = b"This file was left out, because it holds a secret in a form that cannot be masked.\n"


class Outgoing:
    def __init__(self, masker: Masker, store: Store, *, common_words: bool = False) -> None:
        """With `common_words`, a secret that any file may hold by chance, such as `testing`, is searched for too."""
        self._masker, self._store = masker, store
        self._terms = masker.search_terms(common_words=common_words)
        self._searched: dict[str, bool] = {}
        self._masked: dict[str, str] = {}

    @property
    def secrets_digest(self) -> str:
        return digest_of(sorted(self._terms))[:16]

    def masked(self, value: T) -> T:
        """A copy of a record, a plan or any other value, without secrets and without the host's withheld variables."""
        return redacted(value, self._masker)

    def write_json(self, path: Path, value: object) -> None:
        write_atomically(path, self._json(value))

    def _json(self, value: object) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self.masked(value))) + b"\n"

    def holds_secret(self, path: str | Path) -> bool:
        """Whether a file does, as it is, encoded, or in any archive inside it."""
        if not self._terms:
            return False
        from pipeline.storage.searching import holds_any

        return holds_any(path, self._terms, list(map(os.fsencode, self._masker.generated_ends)))

    def names_secret(self, *names: str) -> bool:
        return any(term in os.fsencode(name) for term in self._terms for name in names)

    def blob_holds_secret(self, digest: str) -> bool:
        if digest not in self._searched:
            self._searched[digest] = self.holds_secret(self._store.path(digest))
        return self._searched[digest]

    def files_with_secrets(self, *trees: Tree) -> list[str]:
        """The paths that hold a secret in their name, their link's target or their content. They come masked."""
        return [
            self._masker.in_names.without_secrets(path)
            for tree in (trees if self._terms else ())
            for path, entry in tree.items()
            if self.names_secret(path)
            or (self.blob_holds_secret(entry.value) if entry.is_file else self.names_secret(entry.value))
        ]

    def secrets_in(self, result: Result) -> list[str]:
        """Its files that hold a secret of this run, or of the run that made it."""
        record = {"its build record": Entry("file", result.build_record)} if result.build_record else {}
        found = self.files_with_secrets(result.files, *result.generated.values(), record)
        return sorted({*result.files_with_secrets, *found})

    def why_not_shared(self, result: Result) -> str | None:
        """What keeps a result out of a cache that others read."""
        if paths := self.secrets_in(result):
            return _holding(paths)
        if result.had_secret:
            return "a secret was given to it, or to a step that it needs"
        return "it is incremental" if result.incremental else None

    def refuse(self, paths: list[str], what: str) -> None:
        """`paths` come from `secrets_in` or `files_with_secrets`."""
        if paths:
            raise WorkFailed(
                f"{what}: {_holding(paths)}. That is the value of a step's secret, a password in a URL, or a "
                "`pass-env` value that looks like a token. If such a value is public, pass it as an option instead."
            )

    def masked_files(self, tree: Tree) -> Tree:
        """The tree with a masked copy of each file that holds a secret."""
        if not self._masker.values:
            return tree

        def masked(entry: Entry) -> Entry:
            return Entry(entry.kind, self._masked_blob(entry.value)) if entry.is_file else self.masked(entry)

        return {self._masker.in_names.without_secrets(path): masked(entry) for path, entry in tree.items()}

    def to_be_masked(self, tree: Tree) -> list[str]:
        """The files whose content `masked_files` changes."""
        files = {path: entry.value for path, entry in tree.items() if entry.is_file} if self._masker.values else {}
        return [path for path, digest in files.items() if self._masked_blob(digest) != digest]

    def _masked_blob(self, digest: str) -> str:
        if digest not in self._masked:
            data = original = self._store.read(digest)
            for secret, mask in self._masker.replacements().items():
                data = data.replace(secret, mask)
            masked = digest if data == original else self._store.add_bytes(data)
            self._masked[digest] = self._store.add_bytes(_LEFT_OUT) if self.blob_holds_secret(masked) else masked
        return self._masked[digest]

    def write_archive(self, path: Path, manifest: object, content: Tree, *, mask_files: bool = False) -> None:
        """With `mask_files`, the archive holds masked copies, and its manifest names those. Otherwise it is refused."""
        from pipeline.storage import archive

        data = self._json(manifest)
        if mask_files:
            content = self.masked_files(content)
            for digest, masked in self._masked.items():
                if masked != digest:
                    data = data.replace(digest.encode(), masked.encode())
        else:
            self.refuse(self.files_with_secrets(content), f"{path.name} is not written")
        archive.write(path, data, content, self._store)


def _holding(paths: list[str]) -> str:
    more = f" and {len(paths) - 5} more files" if len(paths) > 5 else ""
    return f"a secret is in {', '.join(paths[:5])}{more}"
