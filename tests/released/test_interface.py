"""The released configurations, sessions, commands and flags mean today what they meant then."""

import re
import shutil

import pytest

from tests.released import sample
from tests.released.support import RELEASES, each_release, read
from tests.support.inprocess import call

CONFIGURATIONS = ("backend", "compiler", "init", "plugin", "tinyops", "torch-extension")

VALUES = {
    "AXIS=VALUE": "python=3.12",
    "I/N": "1/2",
    "N": "2",
    "NAME,...": "format,rpath",
    "NAME=COMMIT": f"words={'a' * 40}",
    "REPOSITORY": "registry.example.invalid/images",
    "SECONDS": "30",
    "SIZE": "200m",
    "TAG": "manylinux_2_28_x86_64",
    "VERSION": "2.11.0",
    "X.Y": "3.11",
}
"""For the placeholders in --help that are not valid values themselves."""


def configure(project, release, name):
    shutil.copytree(release / "configurations" / name, project.root, dirs_exist_ok=True)
    return project


def without_variables(plan):
    """A step may get more variables than it had."""
    return re.sub(r"(?m)^    \w+=.*\n", "", plan).splitlines()


def without_recipes(plan):
    """Our Dockerfiles may change, and so may the hashes of them."""
    return re.sub(r"(?m)^(  image .*: )recipe \w+ (on .*\n)(    .*\n)*", r"\1\2", plan)


@each_release
@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_a_configuration_plans_the_same_steps(offline, release, name):
    old = without_recipes((release / "plans" / f"{name}.txt").read_text())
    sessions = old.partition(":")[0].split()
    new = call(configure(offline, release, name), "run", *sessions, "--dry-run")
    new = without_recipes(new.replace(str(offline.root), "PROJECT"))
    assert without_variables(new) == without_variables(old)
    remaining = iter(new.splitlines())
    assert [line for line in old.splitlines() if line not in remaining] == []


@pytest.mark.slow
@each_release
@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_register_with_a_path_and_a_prefix_gives_the_same_sessions(offline, release, name):
    configure(offline, release, name).write({"tools/noxfile.py": sample.NOXFILE})
    old = (release / "sessions" / f"{name}.txt").read_text().splitlines()
    assert "- old-repro" in old
    assert set(old) <= set(sample.sessions(offline.nox("-f", "tools/noxfile.py", "-l").output))


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        pytest.param(command, flags, id=f"{release.name}-{command}")
        for release in RELEASES
        for command, flags in read(release / "commands.json").items()
    ],
)
def test_a_command_takes_every_flag(offline, command, flags):
    """--help comes last, so the values before it are parsed and nothing runs."""
    words = [word for flag, values in flags.items() for value in values for word in (flag, VALUES.get(value, value))]
    words += [flag for flag, values in flags.items() if not values]
    usage = call(offline, *command.split(), *words, "--help")
    assert usage.startswith(f"usage: pipeline {command}")
    assert set(flags) <= set(re.findall(r"(?m)(?:^  |, )(--?[\w-]+)", usage))
