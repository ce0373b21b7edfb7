"""What the migration page and the examples' READMEs say is complete, and can be planned. No engine is needed."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest

from pipeline.cli import main
from tests.migrations.support import copy_of
from tests.support.projects import REPOSITORY

SCRIPTS = tomllib.loads(Path(__file__).with_name("script_names.toml").read_text())["script"]
EXAMPLES = dict(zip(["plugin", "backend", "compiler"], SCRIPTS, strict=False))
SCRIPT_LINES = {"plugin": 227, "backend": 178, "compiler": 361}


def rows(script):
    """The table under the script's heading, as (in the script, here)."""
    section = (REPOSITORY / "docs" / script["page"]).read_text().split(f"\n## {script['heading']}\n")[1]
    return re.findall(r"^\| (.+?) \| (.+) \|$", section.partition("\n## ")[0], re.MULTILINE)


@pytest.fixture
def plan(tmp_path, monkeypatch, capsys):
    """Gives the dry run of a session of an example."""
    monkeypatch.setenv("PIPELINE_CACHE_DIR", str(tmp_path / "cache"))

    def dry_run(name, *words):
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
    mapped = {word for theirs, _ in rows(script) for word in re.findall(r"[\w-]+", theirs)}
    assert set(script["names"].split()) - mapped == set()


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_pages_sessions_and_options_exist(name, plan):
    ours = " ".join(here for _, here in rows(EXAMPLES[name]))
    sessions = set(re.findall(r"`([a-z-]+-(?:cpu|cuda|musa|py312))`", ours))
    settings = [f"--set={setting}" for setting in re.findall(r"`--set (\S+)`", ours)]
    assert sessions
    assert settings
    assert plan(name, *sessions, *settings)


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_readmes_commands_can_be_planned(name, plan):
    commands = re.findall(r"`nox -s ([a-z-]+-\w+[^`]*)`", (REPOSITORY / "examples" / name / "README.md").read_text())
    assert len(commands) > 5
    for command in commands:
        assert f"{command.split()[0]}: " in plan(name, *shlex.split(command))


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
