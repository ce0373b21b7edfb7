"""The two things that can be bisected, an upstream source and the project. Each gives a Plan for a commit."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from pipeline.bisect.repositories import fetch_commit
from pipeline.common.errors import ConfigError
from pipeline.common.progress import Progress
from pipeline.execution.workspaces import secrets
from pipeline.model.flags import Flags
from pipeline.model.plan import Patch, Plan, SourcePlan
from pipeline.model.project import Project
from pipeline.model.trees import Entry, Tree, digest_of
from pipeline.planning import choosing
from pipeline.planning.facts import plan_project
from pipeline.planning.loading import load
from pipeline.sources.carrying import carried_patches
from pipeline.sources.git import commit_of, split_nul
from pipeline.sources.mirrors import Mirror
from pipeline.sources.private_clone import PrivateClone
from pipeline.sources.resolve import Resolver
from pipeline.sources.snapshot import prefix_in_repository, snapshot
from pipeline.storage.store import Store

Series = tuple[Patch, ...]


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


def source_in(plan: Plan, name: str) -> SourcePlan | None:
    """As the first target that uses it has it."""
    return next((target.sources[name] for target in plan.targets.values() if name in target.sources), None)


class Subject(Protocol):
    question: Question
    source: str | None
    """The name of the bisected source, or None for the project."""
    repository: Path
    """Where git finds the history."""

    def identity(self) -> str:
        """A hash of what a probe depends on, besides its commit. Trials with another identity are not reused."""

    def resolve(self, revision: str, flag: str) -> str:
        """The full hash of what the user gave for `flag`."""

    def default_good(self) -> str: ...

    def carry(self, path: str, bad: str) -> bool:
        """Put this file or folder, in its newest version, into every commit. Returns whether it exists."""

    def at(self, commit: str, progress: Progress) -> tuple[Project, Plan]: ...


class UpstreamSubject:
    """The project is read once, so the user may go on editing it."""

    def __init__(
        self, name: str, question: Question, plan: Plan, progress: Progress, patches_from: Sequence[Plan] = ()
    ) -> None:
        """A commit gets the series of the first plan in `patches_from` that can be carried to it."""
        if name in dict(question.flags.pins):
            raise ConfigError(f"--pin names {name}, which is being bisected")
        if not (used := source_in(plan, name)):
            raise ConfigError(f"{question.session} does not use the source {name}, so no commit of it is to blame")
        self.source: str | None = name
        self.question, self._name, self._plan, self._used = question, name, plan, used
        self._resolver, self._mirror = Resolver(question.store, progress), Mirror(used.url, question.store, progress)
        self.repository = self._mirror.path
        self._series = {
            key: tuple(
                other.targets[key].sources[name].patches
                for other in patches_from or [plan]
                if key in other.targets and name in other.targets[key].sources
            )
            for key, target in plan.targets.items()
            if name in target.sources
        }
        self._carried_files: dict[str, Entry | None] = {}
        self._carry_series = cache(self._first_that_fits)

    def identity(self) -> str:
        plan = self._plan.with_sources(lambda name, source: self._bare("") if name == self._name else source)
        return digest_of([self._name, plan, self._series])

    def resolve(self, revision: str, flag: str) -> str:
        return fetch_commit(self._mirror, revision, flag)

    def default_good(self) -> str:
        return self.commit_in(self._plan)

    def commit_in(self, plan: Plan) -> str:
        """The commit that the plan builds with."""
        used = source_in(plan, self._name) or self._used
        return self._resolver.resolve(used if used.url == self._used.url else self._bare(used.ref)).commit

    def carry(self, path: str, bad: str) -> bool:
        git, store = self._mirror.git(), self.question.store
        listing = split_nul(git.ls_tree("-r", "-z", bad, "--", path, with_exceptions=False))
        for columns, _, name in (line.partition("\t") for line in listing if line.startswith("100")):
            mode, _, blob = columns.split()
            (content,) = git.objects([blob])
            self._carried_files[name] = Entry("exec" if mode == "100755" else "file", store.add_bytes(content))
        return bool(listing)

    def at(self, commit: str, progress: Progress) -> tuple[Project, Plan]:
        targets = dict(self._plan.targets)
        for key, series in self._series.items():
            source = replace(self._bare(commit), patches=self._carry_series(commit, series)[1])
            targets[key] = replace(targets[key], sources=targets[key].sources | {self._name: source})
        return self.question.project, replace(self._plan, targets=targets)

    def series_at(self, commit: str) -> tuple[Series, ...]:
        """For each target, the series that was chosen for the commit, as it was before it was carried there."""
        return tuple(self._carry_series(commit, series)[0] for series in self._series.values())

    def _bare(self, commit: str) -> SourcePlan:
        """The source at this commit, without patches."""
        changed = {"pull_request": None, "local": False, "repositories": (), "patches": ()}
        return replace(self._used, ref=commit, edits=self._carried_files, **changed)

    def _first_that_fits(self, commit: str, choices: tuple[Series, ...]) -> tuple[Series, Series]:
        """The series, before and after it is carried. If each conflicts, the run's patch stage says where."""
        source = self._resolver.resolve(self._bare(commit))
        for series in choices:
            if (
                carried := series and carried_patches(replace(source, patches=series), self.question.store)
            ) is not None:
                return series, carried
        return choices[0], choices[0]


class ProjectSubject:
    """Each commit is checked out in a clone at `folder`, and runs with its own pipeline.toml if it has one."""

    def __init__(self, folder: Path, question: Question, progress: Progress) -> None:
        project = question.project
        if (prefix := prefix_in_repository(project.root)) is None:
            raise ConfigError("the project is not in a git repository. To bisect an upstream, add --source NAME.")
        if project.rebased_onto:
            raise ConfigError("--rebase-onto works only when an upstream is bisected")
        self.source: str | None = None
        self.question, self._folder, self._copy = question, folder, folder / prefix
        PrivateClone(project.root, folder, progress).create()
        self.repository = project.root
        self._carried_files: Tree = {}

    def identity(self) -> str:
        question = self.question
        return digest_of([question.session, repr(question.flags), repr(question.project.config), self._carried_files])

    def resolve(self, revision: str, flag: str) -> str:
        if commit := commit_of(self.repository, revision):
            return commit
        raise ConfigError(f"{flag}: the project has no commit {revision!r}. To bisect an upstream, add --source NAME.")

    def default_good(self) -> str:
        raise ConfigError("name a commit of the project that passes with --good, or an upstream with --source NAME")

    def carry(self, path: str, bad: str) -> bool:
        """It comes from the user's checkout, so it need not be committed."""
        project = self.question.project
        inside = f"{os.path.relpath(os.path.realpath(path), project.root)}/"
        files = snapshot(project, self.question.store).files
        self._carried_files |= (found := {name: e for name, e in files.items() if f"{name}/".startswith(inside)})
        return bool(found)

    def at(self, commit: str, progress: Progress) -> tuple[Project, Plan]:
        own = self.question.project
        PrivateClone(own.root, self._folder, progress).check_out(commit)
        if not self._copy.is_dir():
            raise ConfigError("the project's folder does not exist in this commit")
        file = self._copy / own.file
        project = dataclasses.replace(own, config=load(file).config if file.exists() else own.config, copy=self._copy)
        plan = self.question.plan(project, progress)
        return project, replace(plan, project=replace(plan.project, files=plan.project.files | self._carried_files))
