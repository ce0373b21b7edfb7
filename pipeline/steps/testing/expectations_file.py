"""The file that `expectations` names: the number of tests, and a table of ids and reasons for each known outcome."""

import json
import tomllib
from collections.abc import Mapping
from typing import Any, NamedTuple, get_args

from pipeline.common.errors import ConfigError, suggest
from pipeline.model.verdicts import PASSES, Outcome

_COUNT = "tests"
_TABLES: list[Outcome] = [outcome for outcome in get_args(Outcome) if outcome not in PASSES]
_NEW_FILE = "# Known failures and skips, each with its reason. --update-expected keeps your reasons and comments.\n"


class Entry(NamedTuple):
    outcome: Outcome
    reason: str


class Content(NamedTuple):
    tests: int | None
    entries: dict[str, Entry]


def parse(data: bytes, name: str) -> Content:
    try:
        tables = tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ConfigError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{name} is not valid TOML: {error}") from None
    count, entries = tables.pop(_COUNT, None), dict[str, Entry]()
    if count is not None and (type(count) is not int or count < 0):
        raise ConfigError(f"{name}: `{_COUNT}` must be the number of tests, not {count!r}")
    if unknown := [key for key in tables if key not in _TABLES]:
        raise ConfigError(f"{name}: unknown key {unknown[0]!r}. {suggest(unknown[0], [_COUNT, *_TABLES])}")
    for outcome in _TABLES:
        if not isinstance(table := tables.get(outcome, {}), dict):
            raise ConfigError(f'{name}: `{outcome}` must be a table, with lines such as "ID" = "REASON"')
        for test, reason in table.items():
            if not (isinstance(reason, str) and reason.strip()):
                raise ConfigError(f'{name}: {test} under [{outcome}] needs a reason. Write "ID" = "REASON", in quotes.')
            if test in entries:
                raise ConfigError(f"{name}: {test} is under both [{entries[test].outcome}] and [{outcome}]")
            entries[test] = Entry(outcome, reason)
    return Content(count, entries)


def rewritten(data: bytes, name: str, wanted: Content) -> bytes:
    """The file with this content. A line that stays is not touched, and one that changes tables takes its comment."""
    import tomlkit
    from tomlkit.items import Table

    old, text = parse(data, name), data.decode("utf-8-sig").replace("\r\n", "\n")
    document: Any = tomlkit.parse(text.removesuffix("\n") + "\n" if text else _NEW_FILE)
    if wanted.tests not in (None, old.tests):
        document[_COUNT] = wanted.tests
    changed = {test for test, entry in old.entries.items() if wanted.entries.get(test) != entry}
    comments = {test: document[old.entries[test].outcome].pop(test).trivia.comment for test in changed}
    for outcome in _TABLES:
        new = {test: e for test, e in wanted.entries.items() if e.outcome == outcome and old.entries.get(test) != e}
        if new and outcome not in document:
            document[outcome] = tomlkit.table()
        if new and isinstance(table := document[outcome], Table):
            # As text behind the header. tomlkit adds keys in quadratic time, and below the next table's comments.
            table.trivia.trail = f"\n{_lines(new, comments)}\n"
    result = tomlkit.dumps(document).replace("\n", "\r\n" if b"\r\n" in data else "\n").encode()
    if parse(result, name).entries != wanted.entries:
        raise ConfigError(f"{name} cannot be rewritten: start each table with a header, such as [failed]")
    return result


def _lines(entries: Mapping[str, Entry], comments: Mapping[str, str]) -> str:
    return "\n".join(
        f"{_quoted(test)} = {_quoted(entries[test].reason)}  {comments.get(test, '')}".rstrip()
        for test in sorted(entries)
    )


def _quoted(text: str) -> str:
    """JSON's escapes are TOML's, except that TOML also wants one for DEL."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
