"""What the migration page and the examples' READMEs say is complete, and can be planned. No engine is needed."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest

from pipeline.cli import build_parser, main
from tests.manual.pages import FLAG, parse_command, real_flags, section
from tests.migrations.support import copy_of
from tests.support.projects import REPOSITORY

SCRIPTS = tomllib.loads(Path(__file__).with_name("script_names.toml").read_text())["script"]
EXAMPLES = dict(zip(["plugin", "backend", "compiler"], SCRIPTS[:3], strict=True))
FLAGS_OF_OTHER_TOOLS = {"--test_filter", "--google_credentials", "--no-as-needed"}
SCRIPT_LINES = {"plugin": 227, "backend": 178, "compiler": 361}


def rows(script):
    """The table under the script's heading, as (in the script, here)."""
    text = section(REPOSITORY / "docs/guides/migration.md", script["heading"])
    return re.findall(r"^\| (.+?) \| (\S.*) \|$", text, re.MULTILINE)[2:]


def is_planned(session, output):
    """Whether a dry run lists the session's work. Its first line repeats the session's name whatever is planned."""
    step, _, target = session.rpartition("-")
    line = {"ci": rf"\S+-{target}: ", "patch": r"patch \S+: "}.get(step, f"{session}: ")
    return bool(re.search(f"^  {line}", output, re.MULTILINE))


@pytest.fixture
def plan(tmp_path, monkeypatch, capsys):
    """Gives the dry run of a session of an example."""
    monkeypatch.setenv("PIPELINE_CACHE_DIR", str(tmp_path / "cache"))

    def dry_run(name, *words):
        parse_command(["run", *words])
        if not (tmp_path / name).exists():
            copy_of(name, tmp_path, tmp_path / "cache")
        assert main(["run", *words, "--dry-run", f"--config={tmp_path / name}"]) == 0, capsys.readouterr().err
        return capsys.readouterr().out

    return dry_run


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_configuration_is_under_half_its_scripts_length(name):
    assert len((REPOSITORY / "examples" / name / "pipeline.toml").read_text().splitlines()) < SCRIPT_LINES[name] / 2


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script["heading"])
def test_every_name_of_a_script_is_mapped(script):
    quoted = " ".join(code for theirs, _ in rows(script) for code in re.findall(r"`(.*?)`", theirs))
    mapped = set(re.findall(r"[\w-]+", quoted))
    assert len(script["names"].split()) > 20
    assert set(script["names"].split()) - mapped == set()


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script["heading"])
def test_the_pages_flags_exist(script):
    flags = set(re.findall(FLAG, " ".join(here for _, here in rows(script))))
    assert flags
    assert flags - set(real_flags(build_parser())) - FLAGS_OF_OTHER_TOOLS == set()


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_pages_sessions_and_options_exist(name, plan):
    ours = " ".join(here for _, here in rows(EXAMPLES[name]))
    config = tomllib.loads((REPOSITORY / "examples" / name / "pipeline.toml").read_text())
    steps = {*config["steps"], "ci", "patch"}
    # Either half makes a word a session, so that a typo in the other half is found.
    halves = {word: word.rpartition("-") for word in re.findall(r"`([a-z][\w-]*-\w+)`", ours) if word not in steps}
    sessions = [word for word, (step, _, target) in halves.items() if step in steps or target in config["targets"]]
    settings = [f"--set={setting}" for setting in re.findall(r"`--set (\S+)`", ours)]
    assert len(set(sessions)) > 3
    assert settings
    output = plan(name, *sessions, *settings)
    assert [session for session in sessions if not is_planned(session, output)] == []


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_readmes_commands_can_be_planned(name, plan):
    commands = re.findall(r"`nox -s (?!clean`)([^`]*)`", (REPOSITORY / "examples" / name / "README.md").read_text())
    assert len(commands) > 5
    for command in commands:
        assert is_planned(command.split()[0], plan(name, *shlex.split(command))), command


@pytest.mark.parametrize(
    ("words", "switches"),
    [
        (["build-cpu"], {"MKL_CBLAS", "MKLDNN"}),
        (["build-cuda"], {"CUDA", "CUDNN", "MKL_CBLAS", "MKLDNN"}),
        (["build-cuda", "--set=cudnn=off", "--set=mkl=off"], {"CUDA"}),
    ],
)
def test_the_compilers_switches(words, switches, plan):
    assert set(re.findall(r"-DWITH_(\w+)=true", plan("compiler", *words))) == switches


def test_bazel_has_a_network_only_with_a_remote_cache(plan):
    assert "; network" not in plan("plugin", "test-cpp-cpu")
    assert "; network" in plan("plugin", "test-cpp-cpu", "--set=remote-cache=http://localhost:9090")
