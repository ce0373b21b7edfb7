"""Whether the arguments of a run may leave tests out. Such a run does not count as a pass of the whole suite."""

import re
import shlex
from collections.abc import Sequence

_TAKES_VALUE = "-r|-n|--tb|--color|--capture|--show-capture|--maxfail|--junit-?xml|--log-(cli-)?level|--import-mode"
_SWITCHES = (
    "-[vqsxlV]+|-r[a-zA-Z]+|-n[0-9]+|--verbose|--extra-verbose|--quiet|--exitfirst|--showlocals|--full-trace|"
    "--no-header|--no-summary|--disable-warnings|--strict-markers|--strict-config|--pdb|--trace|--ff|--failed-first|"
    "--output-on-failure|--stop-on-failure"
)


def filter_in(arguments: Sequence[str]) -> str:
    """The arguments that may select tests, or "". Any plugin's option might, so only known ones are ruled out."""
    found, words = [], iter(arguments)
    for word in words:
        if re.fullmatch(_TAKES_VALUE, word):
            next(words, None)
        elif not re.fullmatch(f"{_SWITCHES}|({_TAKES_VALUE})=.*", word):
            found.append(word)
    return shlex.join(found)


def split_ids(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The words that stand by themselves, which name tests, and the options with their values."""
    ids, options, may_be_value = list[str](), list[str](), False
    for word in arguments:
        (options if word.startswith("-") or may_be_value else ids).append(word)
        may_be_value = word.startswith("-") and "=" not in word and not re.fullmatch(_SWITCHES, word)
    return ids, options


def asks_for_debugger(arguments: Sequence[str]) -> bool:
    """Whether a run's arguments need pytest to be on the user's terminal."""
    return not {"--pdb", "--trace"}.isdisjoint(arguments)


def looks_like_a_path(word: str) -> bool:
    """As what pytest takes does."""
    return re.search(r"/|::|\.py$", word) is not None
