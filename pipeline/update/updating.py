"""One source's update: carry its patches, run the session, and then write the files or find the commit to blame."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

from msgspec.structs import replace

from pipeline.bisect.bisection import Options
from pipeline.bisect.moved_pins import Blame, blame_upstream
from pipeline.bisect.patches import first_conflict
from pipeline.bisect.probing import prepared
from pipeline.bisect.repositories import fetch_commit, title
from pipeline.bisect.subjects import Question
from pipeline.common.errors import Cancelled, WorkFailed
from pipeline.execution.runner import Outcome, execute, make_invocation
from pipeline.model.plan import Patch, Plan, TargetPlan
from pipeline.model.record import Record, StepRecord
from pipeline.planning.choosing import targets_named
from pipeline.planning.release import needed_by
from pipeline.planning.series import distinct_series, locked, unused_folders
from pipeline.planning.upstreams import make_source, patch_folders
from pipeline.reports.live import open_console
from pipeline.sources.carrying import carry
from pipeline.sources.git import split_nul
from pipeline.sources.mirrors import Mirror, NoSuchRef
from pipeline.sources.pin_files import pin_of
from pipeline.sources.resolve import Resolver
from pipeline.sources.series import read_series
from pipeline.update import pins
from pipeline.update.changes import Changes
from pipeline.update.checkout import Checkout
from pipeline.update.series import Conflict, PatchFolders


@dataclass
class Result:
    source: str
    exit_code: int
    lines: list[str]
    blamed: str | None = None
    """The upstream's commit."""
    changes: Changes = field(default_factory=Changes)


class Update:
    def __init__(self, name: str, to: str | None, question: Question, plan: Plan, options: Options) -> None:
        """`plan` is the session's, with the project as it is."""
        project, store, progress = question.project, question.store, options.progress
        self._name, self._question, self._plan, self._options = name, question, plan, options
        self._project, self._store = project, store
        targets = distinct_series(name, targets_named("", [], project.config), project, question.flags)
        self._targets = [*targets.values(), *(target for target in plan.targets.values() if name in target.sources)]
        self._configured = make_source(name, self._targets[0], project, None, store)
        resolver, self._mirror = Resolver(store, progress), Mirror(self._configured.url, store, progress)
        self._checkout = Checkout(options.folder.parent, name, to, store, restart=options.restart)
        try:
            self._old: str | None = resolver.resolve(locked(name, self._configured, project)).commit
        except NoSuchRef:  # The upstream has deleted it, which is a reason to update.
            self._old = None
        self._to = to or pins.followed_branch(name, self._configured, project, self._mirror, progress)
        commit = self._checkout.commit_to_resume() or fetch_commit(self._mirror, self._to, "--to")
        if not to and self._old and not self._mirror.git().rev_list("-1", commit, f"^{self._old}", "--"):
            commit, self._to = self._old, pin_of(self._configured)  # There is nothing newer.
        self._new = resolver.resolve(replace(self._configured, ref=commit, pull_request=None))

    def run(self) -> Result:
        old = self._title(self._old) if self._old else f"{self._configured.ref}, which the upstream no longer has"
        lines = [f"{self._name}: from {old}", f"{' ' * len(self._name)}    to {self._title(self._new.commit)}"]
        self._options.progress.log("\n".join(lines))
        changes = pins.moved_pin(self._name, self._configured, self._project, self._to, self._new)
        series = [
            list(each) for each in dict.fromkeys(tuple(self._folders(target)) for target in self._targets) if each
        ]
        with self._store.temporary() as scratch:
            folders = PatchFolders(self._project.root, series, scratch, self._store)
            try:
                folders.carry(self._new, self._changed_paths(), self._checkout)
                # An older commit still needs the patches that the new one has.
                to_bisect = self._plan_with(folders.patches if self._checkout.was_edited else None)
                folders.drop_what_the_upstream_has(self._new)
            except Conflict as conflict:
                return self._failed(1, lines, self._explain(conflict))
            except WorkFailed as error:
                return self._failed(1, lines, Blame([str(error)]))
            changes.add(folders.changes(self._project.root))
            plan, lines = self._plan_with(folders.patches), lines + folders.notes
        outcome = self._run_session(plan, changes)
        if outcome.exit_code:
            return self._failed(outcome.exit_code, lines, self._bisect(outcome.record, to_bisect))
        changes.write(self._project.root)
        self._checkout.close()
        for folder in unused_folders(self._name, self._targets, self._project):
            lines.append(f"{folder} was not carried: its `when` holds for no target. An option needs --set.")
        count = f"{len(changes.files)} of the project's files changed, and nothing is committed"
        receipts = [step.receipt for step in outcome.record.steps if step.receipt]
        objections = dict.fromkeys(why for receipt in receipts for why in receipt.objections.values())
        passes = ", but ".join([f"{self._question.session} passes", *objections])
        lines.append(f"{passes}. {count if changes.files else 'No file had to change'}.")
        return Result(self._name, 0, lines, changes=changes)

    def _failed(self, exit_code: int, lines: list[str], blame: Blame) -> Result:
        return Result(self._name, exit_code, [*lines, *blame.lines, f"{self._name} is not updated."], blame.commit)

    def _folders(self, target: TargetPlan) -> list[str]:
        return [os.path.normpath(each) for each in patch_folders(self._name, target, self._project)]

    def _changed_paths(self) -> list[str] | None:
        if self._old is None:
            return None
        return split_nul(self._mirror.git().diff_tree("-r", "-z", "--name-only", self._old, self._new.commit))

    def _plan_with(self, patches: Callable[[Sequence[str]], tuple[Patch, ...]] | None) -> Plan:
        """The plan at the new commit, with the series that `patches` gives for a list of folders, or the old ones."""
        targets = dict(self._plan.targets)
        for key, target in self._plan.targets.items():
            if source := target.sources.get(self._name):
                series = patches(self._folders(target)) if patches else source.patches
                moved = replace(source, ref=self._new.commit, pull_request=None, patches=series)
                targets[key] = replace(target, sources=target.sources | {self._name: moved})
        return replace(self._plan, targets=targets)

    def _run_session(self, plan: Plan, changes: Changes) -> Outcome:
        """The files that --update-expected rewrites are added to `changes`."""
        plan = replace(plan, project=replace(plan.project, files=changes.applied_to(plan.project.files, self._store)))
        invocation = make_invocation(self._project, [self._question.session], self._question.flags)
        rewritten: dict[str, bytes] = {}
        invocation = dataclasses.replace(invocation, held_back=rewritten)
        outcome = execute(invocation, lambda _: nullcontext(prepared(self._project, plan, invocation)), open_console())
        if outcome.interrupt.is_set():
            stopped = Cancelled("the update was stopped")
            stopped.exit_code = outcome.interrupt.exit_code
            raise stopped
        root = self._project.root.resolve()
        for name, after in rewritten.items():
            entry = plan.project.files.get(path := os.path.relpath((root / name).resolve(), root))
            changes.put(path, self._store.read(entry.value) if entry and entry.is_file else None, after)
        return outcome

    def _explain(self, conflict: Conflict) -> Blame:
        """With the project's own patches, since those are known to apply to the old pin."""
        patches = tuple(p for folder in conflict.folders for p in read_series(self._project.root, folder, self._store))
        source, commit = replace(self._new, patches=patches), None
        lines = [f"{conflict.patch or 'A patch'} conflicts."]
        for each in carry(source, self._store):
            if each.patch.name == conflict.patch and each.outcome == "conflict" and each.sides:
                lines = [f"{conflict.patch} conflicts: {'; '.join(each.sides.hunks) or each.detail}"]
                commit = self._old and first_conflict(source, each.patch, self._old, self._store)
        if commit:
            lines.append(f"The conflict comes from {self._title(commit)}")
        return Blame([*lines, conflict.advice, "Then run the same command again."], commit)

    def _bisect(self, record: Record, after: Plan) -> Blame:
        """The first step that failed is bisected, so a commit that breaks the build is found too."""
        jobs = {job.id: job for job in after.jobs}
        failed = [step for step in record.steps if step.failed]
        lines = [f"{step.id} failed: {step.reason}" for step in failed[:1]] or [str(record.reason)]
        if failed and _only_has_other_tests(failed[0]):
            return Blame([*lines, "No test failed. To accept the tests that came or went, add --update-expected."])
        if record.exit_code != 1 or not failed or failed[0].id not in jobs or self._old in (None, self._new.commit):
            return Blame([*lines, *([f"to replay: {record.replay}"] if record.replay else [])])
        job, flags = jobs[failed[0].id], dataclasses.replace(self._question.flags, verify_cache=False, push_cache=False)
        wanted = [*needed_by(job, after), job]
        question = dataclasses.replace(self._question, session=str(job.id), flags=flags)
        after = replace(after, sessions=(question.session,), jobs=tuple(wanted), stages=())
        blame = blame_upstream(self._name, question, self._plan, after, self._options)
        return blame if blame.commit else Blame([*lines, *blame.lines])

    def _title(self, commit: str) -> str:
        return title(self._mirror.path, commit)


def _only_has_other_tests(step: StepRecord) -> bool:
    """Than its expectations file says. A bisection would find the first commit that adds a test, which is no fault."""
    suite = step.findings.tests
    if not (suite and suite.expectations and suite.expectations.mismatches) or suite.problems:
        return False
    return not any(test.fails_step for test in suite.tests)
