"""One bare git mirror for each upstream, shared by all projects. It contains only the commits that were needed."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.agent.lfs import object_path
from pipeline.common.disk import DiskFull, refuses_writes
from pipeline.common.errors import ConfigError, MachineError, TransientError
from pipeline.common.masking import without_credentials
from pipeline.common.progress import NETWORK_FAULT, Progress
from pipeline.model.trees import digest_of
from pipeline.sources.git import GitFailed, commit_of, git, try_git
from pipeline.sources.pin_files import is_commit
from pipeline.storage.files import file_digest, remove
from pipeline.storage.locks import locked
from pipeline.storage.store import Store

if TYPE_CHECKING:
    from pipeline.sources.host_git import HostGit

CORRUPTION = re.compile(
    r"is corrupt|bad (object|tree|config)|unable to (read|unpack) (sha1|tree|[0-9a-f]{40})|inflate|packfile|"
    r"object file .* is empty|missing (blob|tree|commit)|failed to (read|unpack)|not a tree|could not read [0-9a-f]{7}|"
    r"invalid object|not a valid object|did not send all necessary|index file .* too small|not a git repository",
    re.IGNORECASE,
)
"""Matches git's errors for a corrupt repository."""

_NO_SUCH_REF = re.compile(r"couldn't find remote ref|not our ref|unadvertised object|no such remote ref")
_ALL_REFS = ("+refs/heads/*:refs/pipeline/heads/*", "+refs/tags/*:refs/tags/*")


class NoSuchRef(ConfigError):
    pass


def mirror_name(url: str) -> str:
    address = without_credentials(url).rstrip("/").removesuffix(".git")
    return f"{re.sub(r'[^A-Za-z0-9_-]', '-', address.rsplit('/', 1)[-1])[:40]}-{digest_of(address)[:12]}"


class Mirror:
    def __init__(self, url: str, store: Store, progress: Progress, *, trusted: bool = True) -> None:
        """An untrusted URL, such as one from an upstream's .gitmodules, may not name files of this machine."""
        self.url = url
        self.path = store.folder / "mirrors" / mirror_name(url)
        self._store = store
        self._progress = progress
        self._env = {"GIT_DIR": "."} | ({} if trusted else {"GIT_PROTOCOL_FROM_USER": "0"})

    def has(self, commit: str) -> bool:
        """Whether a fetch of the commit has finished."""
        return (self.path / "refs/pipeline/commits" / commit).exists()

    def fetch(self, ref: str) -> str:
        """Fetch the ref and return its commit. A full hash that the mirror already has needs no network."""
        with self._locked():
            try:
                return self._resolve(ref)
            except GitFailed as error:
                if not CORRUPTION.search(str(error)):
                    raise
                self._discard()
                return self._resolve(ref)

    def fetch_lfs(self, commit: str, lacking: Iterable[str]) -> None:
        """Fetch the content of a commit's Git LFS files. `lacking` are the hashes of those that a step needs."""
        if try_git(self.path, "lfs", "version") is None:
            raise MachineError("git-lfs is not installed on this machine")
        files = {self.path / object_path(oid): oid for oid in lacking}
        settings = ["-c", f"remote.origin.url={self.url}", "-c", "lfs.forceprogress=true", "-c", "lfs.fetchexclude="]
        server = try_git(self.path, "--git-dir=.", "config", f"--blob={commit}:.lfsconfig", "lfs.url") or ""
        if server.startswith(("https://", "http://")):
            settings += ["-c", f"lfs.url={server}"]

        @translating_errors(self.path, self.url)
        def fetch() -> None:
            try:
                self._transfer(*settings, "lfs", "fetch", "--include=", "origin", commit)
            except GitFailed:  # It also asks for whatever else looks like a pointer.
                if not all(file.exists() for file in files):
                    raise

        with self._locked():
            for file, oid in files.items():
                if file.exists() and file_digest(file) != oid:
                    remove(file)
            self._store.grew = True
            try:
                self._progress.retrying(fetch)
            finally:
                remove(self.path / "lfs/logs")  # They can hold the URL's password, and steps see the mirror.

    def last_fetched(self, name: str) -> str | None:
        """The commit that a branch, tag or other ref had when it was last fetched."""
        return commit_of(self.path, _local_ref(name))

    def update_tags(self, *, retry: bool = True) -> None:
        """Make the tags those that the upstream has now, as far as they point into the mirror's history.

        A fetch adds new tags, but it neither moves nor deletes one, and `--prune-tags` would fetch every tag's history.
        """
        with self._locked():

            def ask() -> str:
                with translating_errors(self.path, self.url):
                    return self._transfer("ls-remote", "--tags", "--", self.url)

            listing = self._progress.retrying(ask) if retry else ask()
            theirs = {name: target for target, name in (line.split("\t") for line in listing.splitlines())}
            ours = self.tags()
            if outdated := [name for name in ours if theirs.get(name) != ours[name]]:
                self._remove_leftovers()
                self.git().update_ref(stdin=True, istream=os.fsencode("".join(f"delete {n}\n" for n in outdated)))
            tags = [name for name in theirs if not name.endswith("^{}") and theirs[name] != ours.get(name)]
            if targets := {name: theirs.get(f"{name}^{{}}", theirs[name]) for name in tags}:
                present = self.present(targets.values())
                if wanted := [f"+{name}:{name}" for name, target in targets.items() if target in present]:
                    self._fetch_refs(*wanted)

    def repair(self) -> bool:
        """Run `git fsck`, and empty the mirror if it is corrupt. Returns whether it was."""
        with self._locked():
            if self._is_sound():
                return False
            self._discard()
            return True

    def git(self, progress: Progress | None = None) -> "HostGit":
        from pipeline.sources.host_git import HostGit

        return HostGit(self.path, self._env, progress)

    def tags(self) -> dict[str, str]:
        listing = git(self.path, "for-each-ref", "--format=%(refname) %(objectname)", "refs/tags", env=self._env)
        return dict(line.split(" ") for line in listing.splitlines())

    def present(self, hashes: Collection[str]) -> set[str]:
        """Those of these objects that it has."""
        asked = "".join(f"{each}\n" for each in hashes).encode()
        answers = git(self.path, "cat-file", "--batch-check=%(objectname)", env=self._env, stdin=asked)
        return set(hashes).intersection(answers.split("\n"))

    def _transfer(self, *arguments: str) -> str:
        """Without GitPython, because a cached run asks the upstream too."""
        return git(self.path, *arguments, env=self._env, progress=self._progress)

    def _is_sound(self, **options: bool) -> bool:
        with suppress(GitFailed):
            self.git().fsck(no_dangling=True, **options)
            return True
        return False

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with locked(self._store.lock_path(f"mirror-{self.path.name}"), self._progress.cancelled):
            if not all((self.path / part).exists() for part in ("HEAD", "objects", "refs")):
                self._create()
            self.path.touch()  # Marks it as recently used, for pruning.
            yield

    def _create(self) -> None:
        from pipeline.sources.host_git import HostGit

        remove(self.path)
        with self._store.temporary() as new:
            HostGit(new.parent).init(new.name, quiet=True, bare=True, template="")
            self.path.parent.mkdir(exist_ok=True)
            new.rename(self.path)

    def _discard(self) -> None:
        self._progress.log(f"the mirror of {self.url} is damaged, and is fetched again")
        self._create()

    def _resolve(self, ref: str) -> str:
        commit = self._by_hash(ref) if is_commit(ref) else self._by_name(ref)
        if not self.has(commit):
            self.git().update_ref(f"refs/pipeline/commits/{commit}", commit)
            self._store.grew = True
        return commit

    def _by_hash(self, ref: str) -> str:
        if try_git(self.path, "--git-dir=.", "rev-list", "--quiet", "--objects", ref, "--not", "--all") is None:
            try:
                self._fetch_refs(f"+{ref}:refs/pipeline/fetched")
            except NoSuchRef:  # Some servers do not allow fetching a commit by its hash.
                self._fetch_refs(*_ALL_REFS)
        return self._commit(ref, ref)

    def _by_name(self, ref: str) -> str:
        local = _local_ref(ref)
        try:
            self._fetch_refs(f"+{ref}:{local}", again=(self.path / local).exists())
        except NoSuchRef:
            if not re.fullmatch(r"[0-9a-fA-F]{7,39}", ref):
                raise NoSuchRef(f"{without_credentials(self.url)} has no branch, tag or commit {ref!r}") from None
            self._fetch_refs(*_ALL_REFS)  # An abbreviated hash cannot be fetched directly.
            return self._commit(ref, ref)
        return self._commit(local, ref)

    def _commit(self, revision: str, ref: str) -> str:
        if commit := commit_of(self.path, revision):
            return commit
        if not self._is_sound(connectivity_only=True):
            raise GitFailed(f"bad object {revision}")
        raise NoSuchRef(f"{without_credentials(self.url)} has no commit {ref}")

    def _remove_leftovers(self) -> None:
        for pattern in ("*.lock", "refs/**/*.lock", "objects/*/tmp_*", "objects/info/**/*.lock"):
            for leftover in self.path.glob(pattern):  # Left by a killed run, since we hold the mirror's lock.
                remove(leftover)

    def _fetch_refs(self, *refspecs: str, again: bool = False) -> None:
        self._remove_leftovers()
        options = ["--progress", "--force", "--update-shallow", "--no-write-fetch-head", "--no-recurse-submodules"]
        options.append("--write-commit-graph")
        if (self.path / "shallow").exists():  # A shallow clone may have been deepened since.
            options.append("--unshallow")
        fetch = partial(self._transfer, "fetch") if again else self.git(self._progress).fetch
        self._progress.retrying(
            translating_errors(self.path, self.url)(lambda: fetch(*options, "--", self.url, *refspecs))
        )


def _local_ref(name: str) -> str:
    return f"refs/pipeline/names/{digest_of(name)[:16]}"


@contextmanager
def translating_errors(folder: Path, url: str) -> Iterator[None]:
    """Raise the error class that fits the cause of a failed `git fetch` or `git ls-remote`."""
    try:
        yield
    except GitFailed as error:
        cause, message = str(error), f"cannot fetch {without_credentials(url)}: {error}"
        if refuses_writes(folder):
            raise DiskFull(folder, message) from None
        if _NO_SUCH_REF.search(cause):
            raise NoSuchRef(message) from None
        if CORRUPTION.search(cause):
            raise
        if NETWORK_FAULT.search(cause):
            raise TransientError(message) from None
        if re.search(r"does not appear to be a git repo|not found|not allowed|error: 404|strange", cause):
            raise ConfigError(message) from None
        raise MachineError(message) from None
