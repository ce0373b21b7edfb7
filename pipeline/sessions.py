"""The nox front door. Each session is a `pipeline` command, so the two cannot drift apart."""

import argparse
import fnmatch
import logging
import os
import sys
from contextlib import chdir
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import nox

    from pipeline.model.config.file import Config

_COMMANDS = ("matrix", "repro", "report", "doctor", "clean")
_CELLS_LISTED = 8
"""With more cells than this, a plain `nox -l` lists only the sessions that stand for all of them."""
_OURS = "nox_pipeline"
"""An attribute that marks our functions."""


def register(path: str | os.PathLike[str] = "pipeline.toml", *, prefix: str = "") -> None:
    """Make nox sessions of a pipeline.toml, whose path is relative to the calling noxfile.

    `prefix` goes before each session's name. None of them is a default session.
    """
    import nox.registry

    from pipeline import cli
    from pipeline.common.errors import ConfigError
    from pipeline.model.config import names
    from pipeline.planning.loading import load

    caller = sys._getframe(1).f_globals.get("__file__", "noxfile.py")
    try:
        found = load(Path(caller).absolute().parent / path)
        file = found.root / found.file
        sessions = {name: (description, ["run", name]) for name, description in _runs(found.config, prefix).items()}
        if name := min(sessions.keys() & _COMMANDS, default=""):
            raise ConfigError(f"{file}: steps.{name} runs once, and the session {name!r} is taken. Rename the step.")
        sessions |= {name: (cli.COMMANDS[name][0].upper() + cli.COMMANDS[name][1:], [name]) for name in _COMMANDS}
        taken = {names.as_nox_compares(name): name for name in nox.registry.get()}
        for name in sessions:
            if clash := taken.get(names.as_nox_compares(prefix + name)):
                advice = "Rename one, or give register() a prefix."
                raise ConfigError(
                    f"{file}: the session {prefix + name!r} collides with the noxfile's {clash!r}. {advice}"
                )
    except Exception as error:
        sys.exit(cli.fail(error))
    _spare_search_for_uv()
    for name, (description, words) in sessions.items():
        _add(prefix + name, description, [*words, f"--config={file}"])


def _spare_search_for_uv() -> None:
    """nox looks for uv before every session, even one without an environment, and logs each miss."""
    import nox.sessions
    import nox.virtualenv

    runner: Any = nox.sessions.SessionRunner
    create = getattr(runner, "_create_venv", None)
    if create is None or hasattr(create, _OURS):
        return

    def create_venv(self: Any) -> None:
        if hasattr(getattr(self.func, "func", None), _OURS):
            self.venv = nox.virtualenv.PassthroughEnv()
        else:
            create(self)

    setattr(create_venv, _OURS, True)
    runner._create_venv = create_venv


def _runs(config: "Config", prefix: str) -> dict[str, str]:
    """The sessions that are a `pipeline run`, with their descriptions.

    nox knows neither globs nor hidden sessions, so both are made from its command line.
    """
    from pipeline.model.config import names
    from pipeline.planning.jobs import only_by_name

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-l", "--list", "--list-sessions", action="store_true")
    parser.add_argument("-s", "-e", "--sessions", "--session", nargs="*", default=[])
    parser.add_argument("-k", "--keywords", nargs="?")
    asked = parser.parse_known_args(list(takewhile(lambda word: word != "--", sys.argv[1:])))[0]
    cells = names.cell_sessions(config)
    if asked.list and not (asked.sessions or asked.keywords) and len({cell.target for cell in cells}) > _CELLS_LISTED:
        cells = []
    listed = [*names.main_sessions(config), *cells]
    if asked.keywords and not asked.list:  # `nox -k "not docs"` must not publish.
        by_name = only_by_name(config)
        listed = [each for each in listed if each.name not in by_name or prefix + str(each) == asked.keywords]
    found = {str(each): _describe(config, each.name, each.target) for each in listed}
    globs = [word.removeprefix(prefix) for word in asked.sessions if word.startswith(prefix) and {*word} & {*"*?["}]
    return found | {glob: f"Run every session that matches {glob}" for glob in globs if fnmatch.filter(found, glob)}


def _describe(config: "Config", step: str, target: str | None) -> str:
    from pipeline.common.wording import counted
    from pipeline.model.config.matrix import members
    from pipeline.model.config.names import STAGES

    if not target:
        target = "once for the project"
    elif target not in config.targets:
        target = f"{target}: {counted(len(members(target, config)), 'cell')}, see `pipeline cells`"
    if step in STAGES:
        return f"{STAGES[step]} for {target}"
    return f"{config.steps[step].description or f'Run the {step} step'} ({target})"


def _add(name: str, description: str, words: list[str]) -> None:
    import nox

    from pipeline import cli
    from pipeline.common import interrupts

    def session(session: "nox.Session") -> None:
        for library in ("docker", "git", "urllib3"):  # nox would show their debug lines, credentials and all.
            logging.getLogger(library).setLevel(logging.ERROR)
        try:
            with chdir(session.invoked_from):  # nox moved to the noxfile, but the user's paths start here.
                code = cli.main([*words, *session.posargs])
        except SystemExit as ended:  # argparse's, which would drop the later sessions.
            code = int(ended.code or 0)
        if code in interrupts.EXIT_CODES:
            sys.exit(code)
        if code:
            session.error(f"exit code {code}")

    session.__doc__ = description
    setattr(session, _OURS, True)
    nox.session(name=name, python=False, default=False)(session)
