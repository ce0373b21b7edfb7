"""Whether the arguments of a run may leave tests out. Such a run does not count as a pass of the whole suite."""

import re
import shlex
from collections.abc import Mapping, Sequence

from pipeline.model.config.base import Step

_TAKES_VALUE = "-r|-n|--tb|--color|--capture|--show-capture|--maxfail|--junit-?xml|--log-(cli-)?level|--import-mode"
_SWITCHES = (
    "-[vqsxlV]+|-r[a-zA-Z]+|-n[0-9]+|--verbose|--extra-verbose|--quiet|--exitfirst|--showlocals|--full-trace|"
    "--no-header|--no-summary|--disable-warnings|--strict-markers|--strict-config|--pdb|--ff|--failed-first|"
    "--output-on-failure|--stop-on-failure"
)
_RUNNERS_VARIABLE = r"(PYTEST|CTEST|GTEST|TESTBRIDGE)_\w+|PYTHONOPTIMIZE"
_HARMLESS_VARIABLE = (
    r"PYTEST_(CURRENT_TEST|VERSION|THEME\w*|DEBUG\w*|TIMEOUT|XDIST_\w+)|GTEST_(COLOR|BRIEF|PRINT_\w+|ROOT|DIR)|"
    r"CTEST_(OUTPUT_ON_FAILURE|PARALLEL_LEVEL|PROGRESS_OUTPUT)"
)


def arguments_in(env: Mapping[str, str]) -> list[str]:
    """What variables tell a test runner. Any kind of test step may start any runner."""
    words: list[str] = []
    for name, value in env.items():
        if value and re.fullmatch(_RUNNERS_VARIABLE, name) and not re.fullmatch(_HARMLESS_VARIABLE, name):
            words += value.split() if name == "PYTEST_ADDOPTS" else [f"{name}={value}"]
    return words


def filter_of(step: Step, env: Mapping[str, str], arguments: Sequence[str]) -> str:
    """The caller's variables are as much a part of the command line as the arguments are."""
    passed = arguments_in({name: value for name, value in env.items() if step.passes(name)})
    return " ".join(filter(None, [filter_in(passed), filter_in(arguments)]))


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
        may_be_value = word.startswith("-") and "=" not in word and not re.fullmatch(f"{_SWITCHES}|--trace", word)
    return ids, options


def asks_for_debugger(arguments: Sequence[str]) -> bool:
    """Whether a run's arguments need pytest to be on the user's terminal."""
    return not {"--pdb", "--trace"}.isdisjoint(arguments)


def looks_like_a_path(word: str) -> bool:
    """As what pytest takes does."""
    return re.search(r"/|::|\.py$", word) is not None
