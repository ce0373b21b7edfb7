"""How the project runs its tests: in cibuildwheel's settings, tox, the Makefile or a GitHub workflow."""

import argparse
import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import yaml

from pipeline.model.trees import matches
from pipeline.scaffold.commands import split, words_of
from pipeline.scaffold.files import Files, table

_SELECTING_OPTIONS = ("-k", "-m", "--ignore", "--ignore-glob", "--deselect", "--import-mode")
UNKNOWN = "VARIABLE"
"""Stands for a value that only the project's CI knows."""


@dataclass(frozen=True)
class Invocation:
    """One run of pytest or unittest."""

    folder: str
    paths: list[str]
    """From the top folder. Without any, the runner searches."""
    options: list[tuple[str, ...]]
    """Those of pytest's that choose tests."""
    pattern: str | None = None
    """The files that unittest is told to discover."""
    env: dict[str, str] = field(default_factory=dict)


def makefile_script(files: Files) -> str:
    """The recipes of the target for tests and of those that it needs. `make -n` would run the file's `$(shell)`."""
    text = re.sub(r"\\\r?\n\s*", " ", files.source("Makefile").decode(errors="replace")).replace("\r", "")
    values = {"PYTEST": "pytest", "PYTHON": "python"} | dict(re.findall(r"(?m)^(\w+)\s*[:?]?=[ \t]*([^$#\n]*)$", text))
    text = re.sub(r"\$[({](\w+)[)}]", lambda match: values.get(match[1], UNKNOWN), text)
    rules = {name: rule for name, *rule in re.findall(r"(?m)^([\w-]+)\s*:(?!=)(.*)\n((?:\t.*\n?)*)", text)}
    target = next((name for name in ("test", "tests", "pytest", "unittest", "check") if name in rules), None)
    names = [name for name in (*rules[target][0].split(), target) if name in rules] if target else []
    return "\ncd\n".join(line.strip("\t@- ") for name in names for line in rules[name][1].splitlines())


def workflow_script(files: Files) -> str:
    """The commands of the jobs that can run on Linux."""
    lines = []
    for file in sorted(files.root.glob(".github/workflows/*.y*ml")):
        try:
            workflow = table(yaml.load(file.read_bytes(), yaml.BaseLoader))
        except (yaml.YAMLError, OSError):
            continue  # GitHub does not run it either.
        for job in map(table, table(workflow, "jobs").values()):
            if re.match("windows|macos", str(job.get("runs-on"))):
                continue
            for step in map(table, job.get("steps", ())):
                folder = (table(job, "defaults", "run") | step).get("working-directory", ".")
                env = table(workflow, "env") | table(job, "env") | table(step, "env")
                lines += ["cd", f"cd {folder}", shlex.join(["export", *(f"{name}={env[name]}" for name in env)])]
                lines.append(str(step.get("run", "")))
    return re.sub(r"\$\{\{.*?\}\}", UNKNOWN, "\n".join(lines))


def invocations(files: Files, script: str) -> Iterator[Invocation]:
    """A bare `cd` starts a new shell."""
    folder, exported = ".", dict[str, str]()
    for command in (part for line in script.replace("\\\n", " ").splitlines() for part in split(line)):
        words = words_of(re.sub(r"\$\{?\w+\}?", UNKNOWN, re.sub(r"\s(\d?>|\|).*", "", command))) or [""]
        start = next(
            (index for index, word in enumerate(words) if re.fullmatch(r"(.*/)?py\.?test|unittest", word)), None
        )
        assigned = dict(word.split("=", 1) for word in words[:start] if re.match(r"\w+=", word))
        if words[0] == "cd":
            folder, exported = (posixpath.normpath(f"{folder}/{words[1]}"), exported) if words[1:] else (".", {})
        elif words[0] == "export":
            exported |= assigned
        elif start is not None and not {"install", "add", "echo", "create", "--version"} & set(words):
            within = folder if _exist(files, ".", [folder]) else "."
            run = (_unittest if words[start] == "unittest" else _pytest)(files, within, words[start + 1 :])
            yield replace(run, env=exported | assigned)


def _pytest(files: Files, folder: str, words: list[str]) -> Invocation:
    paths, options, rest = [], list[tuple[str, ...]](), iter(words)
    for word in rest:
        if word.partition("=")[0] in _SELECTING_OPTIONS:
            options.append((word,) if "=" in word else (word, next(rest, "")))
        elif word == "--doctest-modules" or word.startswith("--doctest-glob="):
            options.append((word,))
        elif word in ("-c", "--rootdir", "--cov", "--cov-config", "--config-file", "--pyargs"):
            next(rest, "")
        else:
            paths.append(word.partition("::")[0])
    return Invocation(folder, _exist(files, folder, paths), [o for o in options if UNKNOWN not in o[-1]])


def _unittest(files: Files, folder: str, words: list[str]) -> Invocation:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for names in (("-s", "--start-directory"), ("-p", "--pattern"), ("-t", "--top-level-directory"), ("-k",)):
        parser.add_argument(*names, nargs="?")
    given, rest = parser.parse_known_args(words)
    rest = [word for word in rest if not word.startswith("-")]
    if rest[:1] != ["discover"]:
        modules = [path for name in rest for path in (name, name.replace(".", "/"), f"{name.replace('.', '/')}.py")]
        return Invocation(folder, _exist(files, folder, modules), [])
    start, pattern = given.start_directory or [*rest, "."][1], given.pattern or next(iter(rest[2:]), None)
    return Invocation(folder, _exist(files, folder, [start]), [], pattern)


def _exist(files: Files, folder: str, words: list[str]) -> list[str]:
    """The files and folders of the project that these words name."""
    found = []
    for path in (posixpath.normpath(posixpath.join(folder, word)) for word in words if word):
        if not path.startswith(("!", "/", ".")) and (named := [name for name in files.paths if matches(name, [path])]):
            found += named if "*" in path else [path]
    return found
