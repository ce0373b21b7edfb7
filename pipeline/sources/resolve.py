"""Resolves a source's ref and its submodules to exact commits, and fetches them into mirrors."""

import os
import posixpath
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pipeline.common.errors import ConfigError, MachineError
from pipeline.common.progress import Progress
from pipeline.model.plan import Repository, SourcePlan
from pipeline.model.trees import Entry, digest_of, is_inside
from pipeline.sources.git import GitFailed, commit_of, git, split_nul, try_git
from pipeline.sources.mirrors import CORRUPTION, Mirror
from pipeline.sources.pin_files import is_commit
from pipeline.storage.store import Store

_FILTERED = ":(exclude,attr:!filter)"
"""A pathspec for the files that a filter, such as Git LFS, changes on their way to the disk."""


def is_local(url: str) -> bool:
    """Whether git reads the URL as a local path: file://, or no colon before the first slash."""
    return url.startswith("file://") or ":" not in url.split("/")[0]


def absolute_url(url: str, folder: Path) -> str:
    """A relative path starts in `folder`."""
    return str((folder / Path(url).expanduser()).resolve()) if is_local(url) and "://" not in url else url


class Resolver:
    def __init__(self, store: Store, progress: Progress) -> None:
        self._store = store
        self._progress = progress

    def resolve(self, source: SourcePlan) -> SourcePlan:
        if source.repositories:
            self.fetch(source.repositories)
            return source
        if source.local:
            return self._checkout(source)
        mirror = self._mirror(source.url)
        try:
            return self._upstream(source, mirror)
        except GitFailed as error:
            if not (CORRUPTION.search(str(error)) and mirror.repair()):
                raise
            return self._upstream(source, mirror)

    def fetch(self, repositories: tuple[Repository, ...]) -> None:
        for repository in repositories:
            mirror = self._mirror(repository.url, repositories[0].url)
            if not mirror.has(repository.commit):
                mirror.fetch(repository.commit)

    def repair(self, repositories: tuple[Repository, ...]) -> bool:
        """Fetch damaged mirrors again. Returns whether there was one."""
        damaged = [repository for repository in repositories if self._mirror(repository.url).repair()]
        self.fetch(repositories)
        return bool(damaged)

    def history(self, checkout: Path) -> Repository:
        """The commit that a checkout is at, with its history and its tags as they are now."""
        top = git(checkout, "rev-parse", "--show-toplevel")
        mirror = self._mirror(top)
        if commit_of(checkout, "HEAD") is None:
            raise ConfigError(f"the repository {top} has no commit yet")
        commit = mirror.fetch("HEAD")
        mirror.update_tags()
        return _with_history(Path(top), Repository(path="", url=top, commit=commit))

    def project_history(self, root: Path) -> Repository:
        """The history of the project's repository, with that of each submodule that is checked out in the project."""
        top, *submodules = (
            replace(self.history(root / path), path=path, overlooked=_overlooked(root / path))
            for path in dict.fromkeys(["", *_checked_out_submodules(root)])
        )
        return replace(top, submodules=tuple(submodules))

    def _mirror(self, url: str, parent: str = "") -> Mirror:
        return Mirror(url, self._store, self._progress, trusted=url == parent or is_local(parent))

    def _upstream(self, source: SourcePlan, mirror: Mirror) -> SourcePlan:
        commit = mirror.fetch(source.ref)
        if source.pull_request:
            from pipeline.sources.pull_requests import choose_commit

            with self._store.temporary() as scratch:
                commit, reason = choose_commit(mirror, source.pull_request, source.ref, commit, scratch)
            self._progress.log(reason)
        self._update_tags(mirror, source)
        tags, shallow = mirror.tags(), _cut_off_at(mirror.path, commit) if (mirror.path / "shallow").exists() else ()
        cache_file = mirror.path / "resolved" / digest_of([commit, tags, shallow, source.submodules])
        try:
            repositories = msgspec.json.decode(cache_file.read_bytes(), type=tuple[Repository, ...])
        except (OSError, msgspec.DecodeError):
            top = _with_history(mirror.path, Repository(path="", url=source.url, commit=commit))
            repositories = (top, *(self._submodules(top) if source.submodules else ()))
            if not any("@" in repository.url for repository in repositories):  # Credentials are never stored.
                self._store.write(cache_file, msgspec.json.encode(repositories))
        self.fetch(repositories)
        return replace(source, repositories=repositories)

    def _update_tags(self, mirror: Mirror, source: SourcePlan) -> None:
        """A pinned commit that is in the mirror still builds without its upstream."""
        is_pinned = is_commit(source.ref) and not source.pull_request
        try:
            mirror.update_tags(retry=not is_pinned)
        except (ConfigError, MachineError) as error:
            if not is_pinned or isinstance(error, GitFailed):
                raise
            self._progress.log(f"warning: the tags are those of the last fetch: {str(error).splitlines()[0]}")

    def _submodules(self, parent: Repository) -> Iterator[Repository]:
        for path, url, commit in _declared_submodules(self._mirror(parent.url).path, parent):
            self._progress.log(f"submodule {posixpath.join(parent.path, path)} at {commit[:12]}")
            self._mirror(url, parent.url).fetch(commit)
            submodule = Repository(path=posixpath.join(parent.path, path), url=url, commit=commit)
            yield submodule
            yield from self._submodules(submodule)

    def _checkout(self, source: SourcePlan) -> SourcePlan:
        root = Path(source.url)
        if not (root / ".git").exists():
            raise ConfigError(f"--source: {root} is not the top folder of a git checkout")
        repositories: list[Repository] = []
        edits: dict[str, Entry | None] = {}
        pending = [""]
        while pending:
            folder = root / (path := pending.pop())
            repositories.append(repository := replace(self.history(folder), path=path))
            edits |= {posixpath.join(path, name): self._entry(folder / name) for name in _edited(folder)}
            if not source.submodules:
                break
            for name, _, _ in _declared_submodules(folder, repository):
                if (folder / name / ".git").exists():
                    pending.append(posixpath.join(path, name))
                else:
                    self._progress.log(f"the submodule {name} is not checked out in {folder}, so it stays empty")
        return replace(source, repositories=tuple(repositories), edits=edits)

    def _entry(self, file: Path) -> Entry | None:
        if file.is_symlink():
            return Entry("link", os.readlink(file))
        if not file.is_file():
            return None
        return Entry("exec" if file.stat().st_mode & 0o100 else "file", self._store.add_file(file))


def _edited(checkout: Path) -> list[str]:
    """The files that may differ on disk from the commit, whatever the checkout has told git to overlook."""
    strict = ("fileMode=true", "trustctime=true", "checkStat=default", "fsmonitor=false")
    options = ["--porcelain", "-z", "--no-renames", "-uall", "--ignore-submodules=all"]
    status = git(checkout, *(word for setting in strict for word in ("-c", f"core.{setting}")), "status", *options)
    paths = [line[3:] for line in split_nul(status) if not line.endswith("/")]
    for line in split_nul(git(checkout, "ls-files", "-z", "-v")):
        # "h" is assume-unchanged. "S" is skip-worktree, with which a sparse checkout marks the files that it lacks.
        if line[0] == "h" or (line[0] in "Ss" and os.path.lexists(checkout / line[2:])):
            paths.append(line[2:])
    filtered = split_nul(git(checkout, "ls-files", "-z", "--", _FILTERED))
    paths += [path for path in filtered if (checkout / path).is_file()]
    return list(dict.fromkeys(paths))


def _checked_out_submodules(folder: Path) -> Iterator[str]:
    for line in split_nul(git(folder, "ls-files", "-z", "--stage")):
        if line.startswith("160000") and (folder / (path := line.partition("\t")[2]) / ".git").exists():
            yield path
            yield from (f"{path}/{nested}" for nested in _checked_out_submodules(folder / path))


def _overlooked(folder: Path) -> tuple[str, ...]:
    """A step's git has neither the checkout's index flags, such as a sparse checkout's, nor its filters."""
    flagged = {line[2:] for line in split_nul(git(folder, "ls-files", "-z", "-v")) if line[0] in "hsS"}
    if filtered := set(split_nul(git(folder, "ls-files", "-z", "--", _FILTERED))):
        options = ["-z", "--name-only", "--no-renames", "--relative"]
        filtered -= set(split_nul(git(folder, "diff", *options, "HEAD", "--", _FILTERED)))
    return tuple(sorted(flagged | filtered))


def _cut_off_at(folder: Path, commit: str) -> tuple[str, ...]:
    """The commit's ancestors whose parents a shallow clone lacks."""
    if not (file := folder / git(folder, "rev-parse", "--git-path", "shallow")).exists():
        return ()
    return tuple(sorted({*git(folder, "rev-list", "--max-parents=0", commit).split()} & {*file.read_text().split()}))


def _with_history(folder: Path, repository: Repository) -> Repository:
    format_ = "--format=%(refname:strip=2) %(objectname)"
    listing = git(folder, "for-each-ref", f"--merged={repository.commit}", format_, "refs/tags")
    tags = dict(line.split(" ") for line in listing.splitlines())
    described = try_git(folder, "describe", "--tags", "--abbrev=40", repository.commit) if tags else None
    return replace(repository, tags=tags, described=described or "", shallow=_cut_off_at(folder, repository.commit))


def _declared_submodules(folder: Path, parent: Repository) -> Iterator[tuple[str, str, str]]:
    """The path, URL and commit of each submodule that a commit has."""
    listing = try_git(folder, "config", "-z", "--list", f"--blob={parent.commit}:.gitmodules") or ""
    settings = dict(entry.partition("\n")[::2] for entry in split_nul(listing))
    for key, path in settings.items():
        url = settings.get(f"{key.removesuffix('.path')}.url")
        if key.endswith(".path") and url and is_inside(path):
            mode, _, rest = git(folder, "ls-tree", parent.commit, "--", path).partition(" commit ")
            if mode == "160000":
                yield path, _absolute(url, parent.url), rest[:40]


def _absolute(url: str, parent: str) -> str:
    """A submodule's URL may be relative to its parent's."""
    if not url.startswith(("./", "../")):
        return url
    base, separator = parent.rstrip("/"), "/"
    while url.startswith(("./", "../")):
        step, url = url.split("/", 1)
        if step == "..":
            cut = max(base.rfind("/"), base.rfind(":"))
            base, separator = base[:cut], base[cut]
    return f"{base}{separator}{url}"
