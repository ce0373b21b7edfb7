"""The manual against the code."""

import argparse
import re
import shlex
import tomllib

import pytest

from pipeline import cli
from pipeline.cli.schema import schema
from pipeline.planning.loading import load
from tests.support.projects import REPOSITORY

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md"), *REPOSITORY.glob("examples/*/README.md")])
MANUAL = "\n".join(page.read_text() for page in REPOSITORY.glob("docs/**/*.md"))
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def flags(parser):
    for action in parser._actions:
        yield from (flag for flag in action.option_strings if flag.startswith("--"))
        if isinstance(action, argparse._SubParsersAction):
            yield from (flag for command in action.choices.values() for flag in flags(command))


def test_every_key_is_documented_and_every_documented_key_exists():
    keys = {key for table in schema()["$defs"].values() for key in table["properties"]}
    assert not [key for key in keys if not re.search(rf"[`\[.{{] ?{re.escape(key)}[`\]. ]", MANUAL)]
    tables = re.findall(r"^\| key \|.*?\n\n", (REPOSITORY / "docs/reference/configuration.md").read_text(), re.M | re.S)
    documented = {
        key for row in "".join(tables).splitlines() if row for key in re.findall(r"`(.*?)`", row.split("|")[1])
    }
    assert len(documented) > 40
    assert documented <= keys


def test_every_command_and_flag_is_documented_and_every_documented_flag_exists():
    page, known = (REPOSITORY / "docs/reference/commands.md").read_text(), set(flags(cli.build_parser()))
    assert set(re.findall(r"^\| `pipeline (\w+)", page, re.MULTILINE)) == set(cli.COMMANDS)
    assert not [flag for flag in known if not re.search(rf"{flag}\b(?!-)", MANUAL)]
    assert set(re.findall(r"--[a-z][a-z-]+", page)) <= known


def test_every_command_line_in_the_manual_parses():
    text = "\n".join(block for page in PAGES for block in blocks(page, "sh|console")).replace("\\\n", " ")
    lines = re.findall(r"^(?:\$ )?pipeline (.*?)(?:\s+(?:#|\|\||>).*)?$", text, re.MULTILINE)
    assert len(lines) > 20
    for line in lines:
        arguments, unknown = cli.build_parser().parse_known_args(shlex.split(line))
        assert not unknown or "passed_on" in arguments, line


@each_page
def test_links_lead_somewhere_and_toml_parses(page):
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / link if link else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    for block in blocks(page, "toml"):
        tomllib.loads(block)


def test_the_readmes_configuration_is_valid(offline):
    offline.write({"pipeline.toml": blocks(REPOSITORY / "README.md", "toml")[0]})
    assert "cuda" in load(offline.root).config.targets
