"""The released configurations, sessions, commands and flags mean today what they meant then."""

import re
import shutil

import pytest

from tests.released import sample
from tests.released.support import RELEASED, read
from tests.support.inprocess import call

CONFIGURATIONS = ("backend", "compiler", "init", "plugin", "tinyops", "torch-extension")

VALUES = {
    "I/N": "1/2",
    "N": "2",
    "NAME,...": "format,rpath",
    "NAME=COMMIT": f"words={'a' * 40}",
    "REPOSITORY": "registry.example.invalid/images",
    "SECONDS": "30",
    "SIZE": "200m",
    "TAG": "manylinux_2_28_x86_64",
    "X.Y": "3.11",
}
"""For the placeholders in --help that are not valid values themselves."""


def configure(project, name):
    shutil.copytree(RELEASED / "configurations" / name, project.root, dirs_exist_ok=True)
    return project


def without_variables(plan):
    """A step may get more variables than it had."""
    return re.sub(r"(?m)^    \w+=.*\n", "", plan).splitlines()


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_a_configuration_plans_the_same_steps_and_dockerfiles(offline, name):
    """Each image's line has the hash of its recipe, which a lock file holds too."""
    old = (RELEASED / "plans" / f"{name}.txt").read_text()
    sessions = old.partition(":")[0].split()
    new = call(configure(offline, name), "run", *sessions, "--dry-run").replace(str(offline.root), "PROJECT")
    assert without_variables(new) == without_variables(old)
    remaining = iter(new.splitlines())
    assert [line for line in old.splitlines() if line not in remaining] == []


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_register_with_a_path_and_a_prefix_gives_the_same_sessions(offline, name):
    configure(offline, name).write({"tools/noxfile.py": sample.NOXFILE})
    old = (RELEASED / "sessions" / f"{name}.txt").read_text().splitlines()
    assert "- old-repro" in old
    assert set(old) <= set(sample.sessions(offline.nox("-f", "tools/noxfile.py", "-l").output))


@pytest.mark.parametrize(("command", "flags"), read("commands.json").items(), ids=list(read("commands.json")))
def test_a_command_takes_every_flag(offline, command, flags):
    """--help comes last, so the values before it are parsed and nothing runs."""
    words = [word for flag, values in flags.items() for value in values for word in (flag, VALUES.get(value, value))]
    words += [flag for flag, values in flags.items() if not values]
    usage = call(offline, *command.split(), *words, "--help")
    assert usage.startswith(f"usage: pipeline {command}")
    assert set(flags) <= set(re.findall(r"(?m)(?:^  |, )(--?[\w-]+)", usage))
