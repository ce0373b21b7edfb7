"""The two things that can be bisected, an upstream source and the project. Each gives a Plan for a commit."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from pipeline.bisect.repositories import fetch_commit
from pipeline.common.errors import ConfigError, suggest
from pipeline.common.progress import Progress
from pipeline.execution.workspaces import secrets
from pipeline.model.flags import Flags
from pipeline.model.plan import Plan, SourcePlan
from pipeline.model.project import Project
from pipeline.model.trees import digest_of
from pipeline.planning import choosing
from pipeline.planning.facts import plan_project
from pipeline.planning.loading import load
from pipeline.sources.git import commit_of
from pipeline.sources.mirrors import Mirror
from pipeline.sources.private_clone import PrivateClone
from pipeline.sources.resolve import Resolver
from pipeline.sources.snapshot import prefix_in_repository
from pipeline.storage.store import Store


@dataclass(frozen=True)
class Question:
    """What is run at each commit."""

    project: Project
    session: str
    flags: Flags
    store: Store

    def plan(self, project: Project, progress: Progress) -> Plan:
        """`project` is the user's, or a copy of it at another commit."""
        secrets.refuse_in_project(project)
        plan = plan_project(project, [self.session], self.flags, self.store, progress.log)
        for job in plan.jobs:
            if job.step.INTERACTIVE or (job.step.PUBLISHES and not job.skip):
                raise ConfigError(f"{self.session} cannot be bisected: {job.id} would run at each commit")
        resolver = Resolver(self.store, progress)
        plan = plan.with_sources(lambda _, source: resolver.resolve(source) if source.local else source)
        return replace(plan, selection=replace(plan.selection, seed=0))

    def asked_steps(self, project: Project, plan: Plan) -> set[str]:
        """The names of the steps that the session stands for, without those that they only need."""
        (word,) = choosing.resolve(project.config, [self.session], self.flags.select)
        names = {each.name for each in word.ids}
        return names | {job.name for job in plan.jobs if job.step.default and "ci" in names}


class Subject(Protocol):
    source: str | None
    """The name of the bisected source, or None for the project."""
    repository: Path
    """Where git finds the history."""
    identity: str
    """A hash of what a probe depends on, besides its commit. Trials with another identity are not reused."""

    def resolve(self, revision: str, flag: str) -> str:
        """The full hash of what the user gave for `flag`."""

    def default_good(self) -> str: ...

    def at(self, commit: str, progress: Progress) -> tuple[Project, Plan]: ...


class UpstreamSubject:
    """The project is read once, so the user may go on editing it."""

    def __init__(self, name: str, question: Question, progress: Progress) -> None:
        project = question.project
        if name not in project.config.sources:
            raise ConfigError(f"--source: unknown source {name!r}. {suggest(name, project.config.sources)}")
        if name in dict(question.flags.pins):
            raise ConfigError(f"--pin names {name}, which is being bisected")
        self.source: str | None = name
        self._project, self._plan = project, question.plan(project, progress)
        used = [target.sources[name] for target in self._plan.targets.values() if name in target.sources]
        if not used:
            raise ConfigError(f"{question.session} does not use the source {name}, so no commit of it is to blame")
        self._used, self._resolver = used[0], Resolver(question.store, progress)
        self._mirror = Mirror(self._used.url, question.store, progress)
        self.repository, self.identity = self._mirror.path, digest_of([name, self.at("", progress)[1]])

    def resolve(self, revision: str, flag: str) -> str:
        return fetch_commit(self._mirror, revision, flag)

    def default_good(self) -> str:
        """The commit that the project builds with."""
        return self._resolver.resolve(self._used).commit

    def at(self, commit: str, progress: Progress) -> tuple[Project, Plan]:
        def pinned(name: str, source: SourcePlan) -> SourcePlan:
            if name != self.source:
                return source
            return SourcePlan(url=source.url, ref=commit, submodules=source.submodules, patches=source.patches)

        return self._project, self._plan.with_sources(pinned)


class ProjectSubject:
    """Each commit is checked out in a clone at `folder`, and runs with its own pipeline.toml if it has one."""

    def __init__(self, folder: Path, question: Question, progress: Progress) -> None:
        project = question.project
        if (prefix := prefix_in_repository(project.root)) is None:
            raise ConfigError("the project is not in a git repository. To bisect an upstream, add --source NAME.")
        if project.rebased_onto:
            raise ConfigError("--rebase-onto works only when an upstream is bisected")
        self.source: str | None = None
        self._question, self._folder, self._copy = question, folder, folder / prefix
        PrivateClone(project.root, folder, progress).create()
        self.repository = project.root
        self.identity = digest_of([question.session, repr(question.flags), repr(project.config)])

    def resolve(self, revision: str, flag: str) -> str:
        if commit := commit_of(self.repository, revision):
            return commit
        raise ConfigError(f"{flag}: the project has no commit {revision!r}. To bisect an upstream, add --source NAME.")

    def default_good(self) -> str:
        raise ConfigError("name a commit of the project that passes with --good, or an upstream with --source NAME")

    def at(self, commit: str, progress: Progress) -> tuple[Project, Plan]:
        own = self._question.project
        PrivateClone(own.root, self._folder, progress).check_out(commit)
        if not self._copy.is_dir():
            raise ConfigError("the project's folder does not exist in this commit")
        file = self._copy / own.file
        project = dataclasses.replace(own, config=load(file).config if file.exists() else own.config, copy=self._copy)
        return project, self._question.plan(project, progress)
