"""From the sessions and `--select` on the command line to the steps and targets that they mean."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from pipeline.common.errors import ConfigError, suggest
from pipeline.model.config import names
from pipeline.model.config.file import Config
from pipeline.model.config.matrix import members, selectable
from pipeline.model.config.names import SHELL
from pipeline.model.ids import PROJECT, StepId
from pipeline.planning.jobs import only_by_name


@dataclass(frozen=True)
class Asked:
    """One word of the command line."""

    word: str
    ids: list[StepId]
    """One step or stage, or several for a target with a matrix and for a glob."""


def select(config: Config, conditions: Sequence[tuple[str, str]]) -> list[str]:
    """The targets and cells that `--select` keeps. One that lacks an axis is not narrowed by it."""
    if not conditions:
        return list(config.targets)
    known = {name: selectable(name, target) for name, target in config.targets.items()}
    wanted: dict[str, set[str]] = {}
    for axis, given in conditions:
        if not (there := {values[axis] for values in known.values() if axis in values}):
            axes = {axis for values in known.values() for axis in values}
            raise ConfigError(f"--select: unknown axis {axis!r}. {suggest(axis, axes)}")
        for pattern in [given] if given in there else map(str.strip, given.split(",")):
            found = {value for value in there if value == pattern or fnmatchcase(value, pattern)}
            if not (found := found or ({pattern} & known.keys() if axis == "target" else set())):
                raise ConfigError(f"--select: {axis} is never {pattern!r}. Choose from: {', '.join(sorted(there))}.")
            wanted.setdefault(axis, set()).update(found)
    for cell in wanted.get("target", set()) & known.keys():
        known[cell]["target"] = cell
    kept = [name for name, own in known.items() if all(own[axis] in wanted[axis] for axis in wanted.keys() & own)]
    if not kept:
        raise ConfigError(f"--select: no cell has {_shown(conditions)}")
    return kept


def _shown(conditions: Sequence[tuple[str, str]]) -> str:
    return " and ".join(f"{axis}={value}" for axis, value in conditions)


def resolve(config: Config, sessions: Sequence[str], conditions: Sequence[tuple[str, str]]) -> list[Asked]:
    known = {str(session): session for session in names.sessions(config)}
    kept, asked = {*select(config, conditions), PROJECT}, []
    for word in dict.fromkeys(sessions):
        ids = [
            StepId(session.name, target)
            for session in _matching(word, known, config)
            for target in (members(session.target, config) if session.target else [PROJECT])
            if target in kept
        ]
        asked.append(Asked(word, list(dict.fromkeys(ids))))
    if sessions and not any(each.ids for each in asked):
        raise ConfigError(f"--select: {' '.join(sessions)} has no cell with {_shown(conditions)}")
    return [each for each in asked if each.ids]


def _matching(word: str, known: dict[str, StepId], config: Config) -> list[StepId]:
    """A glob never opens a shell, and never starts a step that has to be asked for by name."""
    if word in known:
        return [known[word]]
    by_name = {SHELL, *only_by_name(config)}
    if found := [each for name, each in known.items() if fnmatchcase(name, word) and each.name not in by_name]:
        return found
    near = difflib.get_close_matches(word, known, n=1)
    hint = suggest(word, near or map(str, names.main_sessions(config)))
    raise ConfigError(f"there is no session {word!r}. {hint}")


def targets_named(flag: str, given: Sequence[str], config: Config) -> list[str]:
    """For a flag or key that names targets. A target with a matrix stands for all of its cells, and no name for all."""
    for name in given:
        if not members(name, config):
            raise ConfigError(f"{flag}unknown target {name!r}. {suggest(name, names.target_names(config))}")
    return list(dict.fromkeys(member for name in given for member in members(name, config))) or list(config.targets)
