"""A session fails since a source's pin moved, perhaps together with its patches. Which upstream commit is to blame?"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pipeline.bisect import search
from pipeline.bisect.bisection import Bisection, Options
from pipeline.bisect.repositories import read_history, title
from pipeline.bisect.subjects import ProjectSubject, Question, UpstreamSubject, source_in
from pipeline.common.errors import ConfigError
from pipeline.model.plan import Plan
from pipeline.sources.pin_files import pin_of


@dataclass(frozen=True)
class Blame:
    lines: list[str]
    commit: str | None = None


def blame_upstream(name: str, question: Question, before: Plan, after: Plan, options: Options) -> Blame:
    """`after` runs at each commit between the two pins, with its own patches or, where they conflict, the earlier ones.

    If that proves nothing, the earlier patches are preferred. A commit is blamed only if its parents pass with the
    same series as it fails with.
    """
    lines: list[str] = []
    for plans in [(after, before), (before, after)] if _series(name, before) != _series(name, after) else [(after,)]:
        try:
            subject = UpstreamSubject(name, question, after, options.progress, patches_from=plans)
            good, bad = subject.commit_in(before), subject.commit_in(after)
            history = read_history(subject.repository, good, bad, first_parent=options.first_parent)
        except ConfigError as error:
            return Blame([f"{name} cannot be bisected: {error}"])
        if not history.parents:
            return Blame([f"No commit of {name} is to blame: {bad[:12]} has none that {good[:12]} lacks."])
        bisection = Bisection(subject, history, options)
        conclusion = bisection.run()
        lines = list(bisection.describe(conclusion))
        match conclusion:
            case search.Found(commit) if len({*map(subject.series_at, [commit, *history.parents[commit]])}) == 1:
                return Blame(lines, commit)
            case search.Found(commit):
                lines[0] = f"It fails from {title(subject.repository, commit)} on, where the other patches take over."
                lines.insert(1, "The fault is in that commit or in the change to the patches, so neither is blamed.")
            case search.WrongEnd():
                lines[0] = f"No commit of {name} can be blamed: {lines[0]}"
            case _:
                break
    return Blame(lines)


def _series(name: str, plan: Plan) -> list[object]:
    return [target.sources[name].patches for target in plan.targets.values() if name in target.sources]


def follow_pins(subject: ProjectSubject, commit: str, parent: str, options: Options) -> Iterator[str]:
    """The lines about each source whose pin this commit of the project moves."""
    progress = options.progress
    try:
        before = subject.at(parent, progress)[1]
    except ConfigError:  # It was not tested itself, but cleared by a later commit.
        return
    project, after = subject.at(commit, progress)
    for name in project.config.sources:
        old, new = source_in(before, name), source_in(after, name)
        if old and new and pin_of(old) != pin_of(new):
            yield f"It moves {name} from {pin_of(old)} to {pin_of(new)}:"
            blame = blame_upstream(name, replace(subject.question, project=project), before, after, options)
            yield from (f"  {line}" for line in [*blame.lines, *filter(None, [blame.commit])])
