"""Reading the manual's pages."""

import argparse
import re

from pipeline import cli

FLAG = r"(?<![\w-])--[a-z][\w-]*"
RUNNER_ARGUMENTS = {"-k", "-V", "--lf", "--pdb"}
"""The flags that the manual passes on to pytest or ctest."""


def blocks(page, language):
    """The fenced code blocks, also those that are indented in a list."""
    found = re.findall(rf"^( *)```(?:{language})\n(.*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [re.sub(f"(?m)^{indent}", "", block) for indent, block in found]


def section(page, heading):
    """The text from this heading to the next heading of any level."""
    (text,) = re.findall(rf"^#+ {re.escape(heading)}\n(.*?)(?=^#+ |\Z)", page.read_text(), re.MULTILINE | re.DOTALL)
    return text


def real_flags(parser):
    for action in parser._actions:
        yield from (flag for flag in action.option_strings if flag.startswith("--"))
        if isinstance(action, argparse._SubParsersAction):
            yield from (flag for command in action.choices.values() for flag in real_flags(command))


def parse_command(words):
    """`pipeline run` hands any flag that it does not know to the test runner, so parsing alone would accept a typo."""
    arguments, unknown = cli.build_parser(words[:1]).parse_known_args([word for word in words if word != "--"])
    allowed = RUNNER_ARGUMENTS if "passed_on" in arguments else set()
    assert {word for word in unknown if word.startswith("-") or not allowed} <= allowed, words
    return arguments
