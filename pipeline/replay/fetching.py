"""Fetching what a bundle refers to but does not contain (commits, large files, downloads) into the replay's cache."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from msgspec.structs import replace

from pipeline.common.errors import ConfigError, MachineError
from pipeline.common.locations import cache_folder
from pipeline.common.network import is_remote
from pipeline.common.progress import Progress
from pipeline.execution.recording.bundle import Manifest, named_content
from pipeline.model.config.file import Download
from pipeline.model.plan import Plan, Repository, SourcePlan
from pipeline.replay.clone import Clone
from pipeline.replay.options import ReplayOptions
from pipeline.sources import downloads
from pipeline.sources.git import GitFailed
from pipeline.sources.host_git import HostGit
from pipeline.sources.mirrors import Mirror, mirror_name
from pipeline.sources.pin_files import is_commit
from pipeline.sources.resolve import Resolver, absolute_url
from pipeline.storage.store import Store


@dataclass
class Fetcher:
    """git is never given a URL from the bundle, because it would send the user's credentials there."""

    manifest: Manifest
    clone: Clone
    options: ReplayOptions
    store: Store
    progress: Progress

    def complete_files(self, plan: Plan) -> None:
        """Afterwards the store has the project's files, and all else that the bundle should hold."""
        self._project_files()
        for name, entry in named_content(replace(self.manifest, plan=plan)).items():
            if not self.store.has(entry.value):
                raise ConfigError(f"the bundle is incomplete: it lacks {name!r}")

    def fetch_upstreams(self, plan: Plan, *, with_history: bool) -> Plan:
        """Returns the plan with its URLs replaced by local or trusted ones."""
        history = plan.project.history if with_history else None
        if history is None and with_history:
            # If this stayed None, the clone stage would give the step the user's own git history.
            history = Repository(path="", url="", commit=plan.project.commit or "")
        return replace(
            plan.with_sources(self._source),
            project=replace(plan.project, history=history and self._history(history, plan.project.rebased_onto)),
            downloads={name: self._download(name, download) for name, download in plan.downloads.items()},
        )

    def _project_files(self) -> None:
        missing = {digest: name for digest, name in self.manifest.in_git.items() if not self.store.has(digest)}
        if not missing:
            return
        for folder in self._project_repositories():
            for data in HostGit(folder).objects(list(missing.values())):
                missing.pop(self.store.add_bytes(data), None)
            if not missing:
                return

    def _project_repositories(self) -> Iterator[Path]:
        if self.clone.top:
            yield self.clone.top
        for commit in self.manifest.ancestors[:1]:
            yield self._fetch([self.clone.origin], commit, "the project", "Run this in a clone that has it.").path

    def _history(self, history: Repository, base: str | None) -> Repository:
        pack = self.manifest.packs.get(history.commit) if base else None
        urls = [str(self.clone.top or ""), self.clone.origin]
        mirror = self._fetch(
            urls, base if pack and base else history.commit, "the project", "Fetch it into this clone."
        )
        found = self._unpacked(history, mirror, pack) if pack else _with_recorded_tags(history, mirror)
        return replace(found, submodules=tuple(self._project_submodules(history)))

    def _project_submodules(self, history: Repository) -> Iterator[Repository]:
        """Their files are in the bundle, and only their history comes from the user's clone."""
        root = self.clone.root.resolve()
        for submodule in history.submodules:
            folder = (root / submodule.path).resolve()
            urls = [str(folder)] if folder.is_relative_to(root) and (folder / ".git").exists() else []
            advice = "The replay goes on, and its steps see the submodule as not initialised."
            try:
                mirror = self._fetch(urls, submodule.commit, f"the submodule {submodule.path}", advice)
                yield _with_recorded_tags(submodule, mirror)
            except (ConfigError, MachineError) as error:
                self.progress.log(f"warning: {error}")

    def _source(self, name: str, source: SourcePlan) -> SourcePlan:
        packs, recorded = self.manifest.packs, source.repositories
        if recorded and all(repository.commit in packs for repository in recorded):
            mirrors = [Mirror(self._placeholder_url(r.commit), self.store, self.progress) for r in recorded]
            found = tuple(self._unpacked(r, m, packs[r.commit]) for r, m in zip(recorded, mirrors, strict=True))
            return replace(source, url=found[0].url, local=False, repositories=found)
        given = self.options.sources.get(name)
        urls = [absolute_url(given, Path.cwd())] if given else self.clone.source_urls(name)
        advice = f"It was recorded from {source.url!r}. To fetch it from a URL that you trust, add --source {name}=URL"
        for repository in recorded[1:]:
            self._copy_users_mirror(repository.url)
        mirror = self._fetch(urls, source.commit, name, advice)
        # Submodule URLs are read from the fetched commit, not from the bundle.
        source = replace(source, url=mirror.url, ref=source.commit, pull_request=None, local=False, repositories=())
        top, *submodules = Resolver(self.store, self.progress).resolve(source).repositories
        return replace(
            source, repositories=(_with_recorded_tags(recorded[0], mirror) if recorded else top, *submodules)
        )

    def _fetch(self, urls: Sequence[str | None], commit: str, what: str, advice: str) -> Mirror:
        problem: ConfigError | MachineError = ConfigError("this clone has no URL for it")
        if is_commit(commit):
            for url in filter(None, urls):
                self._copy_users_mirror(url)
                try:
                    (mirror := Mirror(url, self.store, self.progress)).fetch(commit)
                    return mirror
                except (ConfigError, MachineError) as error:
                    problem = error
        raise type(problem)(f"the replay needs commit {commit[:12]} of {what}: {problem}\n{advice}")

    def _copy_users_mirror(self, url: str) -> None:
        """A copy of the user's mirror saves fetching a large upstream again."""
        own, users = (
            folder / "mirrors" / mirror_name(url) for folder in (self.store.folder, cache_folder(create=False))
        )
        if users.is_dir() and not own.exists():
            with self.store.temporary() as partial, suppress(OSError):
                shutil.copytree(users, partial)
                own.parent.mkdir(exist_ok=True)
                partial.rename(own)

    def _unpacked(self, repository: Repository, mirror: Mirror, pack: str) -> Repository:
        if not mirror.has(repository.commit):
            mirror.path.mkdir(parents=True, exist_ok=True)
            HostGit(mirror.path).init(quiet=True, bare=True, template="")
            try:
                mirror.git().index_pack(stdin=True, istream=self.store.read(pack))
            except GitFailed as error:
                raise ConfigError(f"the bundle's copy of commit {repository.commit[:12]} is damaged: {error}") from None
            mirror.fetch(repository.commit)
        return _with_recorded_tags(repository, mirror)

    def _download(self, name: str, download: Download) -> Download:
        digest = download.sha256.lower()
        files = (cache_folder(create=False) / "downloads" / digest / "file", Path(self.store.path(digest)))
        url = next((str(file) for file in files if file.is_file()), None) or self.clone.download_url(digest)
        if url is None and not (self.options.allow_network and is_remote(url := download.url)):
            advice = " --allow-network fetches it from there." if is_remote(download.url) else ""
            raise ConfigError(f"your pipeline.toml lacks the download {name}, from {download.url!r}.{advice}")
        downloads.fetch(replace(download, url=url), self.store, self.progress)
        return replace(download, url=self._placeholder_url(quote(downloads.file_name(download))))

    def _placeholder_url(self, name: str) -> str:
        """A placeholder URL for content that is already cached, so that the bundle's URL is never fetched."""
        return f"{self.store.folder}/recorded/{name}"


def _with_recorded_tags(repository: Repository, mirror: Mirror) -> Repository:
    """The repository with those of its recorded tags that still exist. A build may take its version from them."""
    present = mirror.present(repository.tags.values())
    tags = {tag: name for tag, name in repository.tags.items() if name in present}
    return replace(repository, url=mirror.url, tags=tags, submodules=())
