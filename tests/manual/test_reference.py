"""The manual's commands, flags, links and examples against the code. test_keys.py has the keys."""

import re
import shlex
import tomllib
from decimal import Decimal

import pytest

from pipeline import cli
from pipeline.model.config.decode import decode
from pipeline.model.config.file import Config
from pipeline.planning.loading import load
from tests.manual.pages import FLAG, blocks, parse_command, real_flags, section
from tests.support.projects import REPOSITORY

DOCS = REPOSITORY / "docs"
COMMANDS = DOCS / "reference/commands.md"
PAGES = sorted([*REPOSITORY.glob("*.md"), *DOCS.rglob("*.md"), *REPOSITORY.glob("examples/*/README.md")])
EVERYWHERE = {"--help", "--config"}
FLAG_SECTIONS = {
    "run": [(COMMANDS, "Flags of a run")],
    "check": [(DOCS / "reference/check-step.md", "Flags")],
    "analyze": [(DOCS / "reference/analyze-step.md", "Flags")],
    "repro": [(DOCS / "guides/replay.md", name) for name in ("Say which failure to replay", "Bundles from strangers")],
}
"""Where a command's flags are listed, besides its row in the table of commands."""


def flags_of(command):
    (commands,) = (each for each in cli.build_parser([command])._actions if each.dest == "command")
    return set(real_flags(commands.choices[command])) - EVERYWHERE


def documented_flags(command):
    cells = re.findall(rf"^\| `pipeline {command}\b(.*?)` \|", section(COMMANDS, "Commands"), re.MULTILINE)
    cells += re.findall(rf"^\| `{command}` \| (.*?) \|", COMMANDS.read_text(), re.MULTILINE)
    for page, heading in FLAG_SECTIONS.get(command, ()):
        cells += re.findall(r"^\| (.*?) \|", section(page, heading), re.MULTILINE)
    return set(re.findall(FLAG, " ".join(cells))) - EVERYWHERE


def test_the_documented_commands_are_the_real_ones():
    assert set(re.findall(r"^\| `pipeline (\w+)", COMMANDS.read_text(), re.MULTILINE)) == set(cli.COMMANDS)


@pytest.mark.parametrize("command", sorted(set(cli.COMMANDS) - {"why", "bisect", "update"}))
def test_the_documented_flags_of_a_command_are_its_real_ones(command):
    assert documented_flags(command) == flags_of(command)


def test_why_takes_the_flags_of_run_except_those_that_the_manual_names():
    (row,) = re.findall(r"^\| `pipeline why .*", COMMANDS.read_text(), re.MULTILINE)
    assert flags_of("why") == flags_of("run") - set(re.findall(FLAG, row))


@pytest.mark.parametrize("command", ["bisect", "update"])
def test_a_command_that_runs_a_session_takes_its_own_flags_and_those_of_run(command):
    assert flags_of(command) == flags_of("why") | documented_flags(command)


def test_every_command_line_in_the_manual_parses():
    text = "\n".join(block for page in PAGES for block in blocks(page, "sh|console")).replace("\\\n", " ")
    end = r"(?:\s+(?:#|\|\||>).*)?$"
    commands = re.findall(rf"^(?:\$ )?pipeline (.*?){end}", text, re.MULTILINE)
    sessions = re.findall(rf"^(?:\$ )?nox -s (\S+-(?:cpu|cuda|musa)\b.*?){end}", text, re.MULTILINE)
    assert len(commands) > 20
    assert len(sessions) > 10
    for line in [*commands, *(f"run {session}" for session in sessions)]:
        parse_command(shlex.split(line))


def links(page):
    """The file and the anchor of each link within the repository."""
    found = re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)", page.read_text())
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def anchors(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose)]


def test_links_lead_somewhere():
    found = [(page, *link) for page in PAGES for link in links(page)]
    assert len(found) > 100
    assert [link for link in found if not link[1].exists()] == []
    assert [(page, target, anchor) for page, target, anchor in found if anchor and anchor not in anchors(target)] == []


def test_the_readme_links_to_every_page():
    linked = {target for target, _ in links(REPOSITORY / "README.md") if target.suffix == ".md"}
    assert linked >= {page.resolve() for page in DOCS.rglob("*.md")}


def test_every_toml_example_fits_the_schema():
    examples = [block for page in PAGES if page.name != "CONTRIBUTING.md" for block in blocks(page, "toml")]
    assert len(examples) > 15
    for example in examples:
        decode(tomllib.loads(example, parse_float=Decimal), Config)


def test_the_readmes_configuration_is_valid(offline):
    offline.write({"pipeline.toml": blocks(REPOSITORY / "README.md", "toml")[0]})
    assert "cuda" in load(offline.root).config.targets
