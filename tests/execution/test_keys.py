"""Whatever a step can observe is in its cache key, and nothing of this machine is."""

import hashlib
import os
import random
import shutil

import msgspec
import pytest
from msgspec import inspect
from msgspec.structs import replace

from pipeline.common import registry
from pipeline.execution.jobs import steps
from pipeline.execution.preparing import inputs
from pipeline.model.inputs import StepInputs
from tests.support.diffs import diff
from tests.support.packages import make_wheel
from tests.support.projects import Project, commit, git, write

KINDS = {
    "shell": 'run = "true"',
    "wheel": 'config-settings.level = "{{ options.hidden }}"',
    "pytest": "",
    "ctest": "",
    "scripts": 'scripts.one = { run = "true", env.LEVEL = "{{ options.hidden }}" }\n'
    'scripts.two = { run = "true", when = "options.gate > 0" }',
    "check": 'inputs = ["data"]\nsources = ["up"]',
    "analyze": 'run = "true"',
    "sdist": 'config-settings.level = "{{ options.hidden }}"\nsources = ["up"]\ndownloads = ["table"]',
}
EVERY, TESTS = set(KINDS), {"pytest", "ctest", "scripts"}
ON_TARGET = EVERY - {"sdist"}
"""A step that runs once has no target, and so none of the changes that a target's steps make in a source."""
COMMON = """
install = ["first"]
git = true
fail-if-dirty = true
options = ["seen"]
pass-env = ["PASSED"]
secrets = ["TOKEN"]
mounts.models = "../models"
env.OWN = "{own}"
"""
CONFIG = """
[image]
pip = ["{pip}"]
[targets.gpu]
device = "cuda"
archs = ["{arch}"]
env.SHARED = "{shared}"
[options]
seen = {seen}
hidden = {hidden}
gate = {gate}
[sources.up]
url = "../up"
patches = "patches"
[downloads.table]
url = "../table.bin"
sha256 = "{table}"
[steps.first]
inputs = ["wheel"]
sources = ["up"]
options = []
env = {{ RESULT = "{result}", GENERATED = "{generated}", DELETED = "{deleted}" }}
run = '''
cp wheel/* "$PIPELINE_OUT"; echo $RESULT >"$PIPELINE_OUT/r"
cd "$PIPELINE_SOURCE_UP"; echo $GENERATED >g; rm -f $DELETED
'''
"""


class World:
    """A project with a step of each kind, and all that lies around it."""

    def __init__(self, folder, run, monkeypatch):
        self.folder, self.run, self.monkeypatch, self.flags = folder, run, monkeypatch, {}
        self.values = dict.fromkeys(["own", "pip", "shared", "result", "generated", "deleted"], "a")
        self.values |= {"arch": 80, "seen": 0, "hidden": 0, "gate": 1}
        self.project = Project(folder / "project", folder / "cache")
        write(folder, {"models/weights": "0", "table.bin": "0", "linked": "0"})
        (folder / "models/link").symlink_to("../linked")
        monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
        commit(folder / "up", {"u": "0\n", "spare": ""})
        for tag in ("moving", "withdrawn"):
            git(folder / "up", "tag", tag)
        commit(self.project.root / "lib", {"l": ""})
        commit(self.project.root)
        make_wheel(self.project.root / "wheel", "np_first")
        files = {"data/a": "0", "patches/1.patch": diff("u", "0\n", "1\n"), ".gitignore": "pipeline.toml\npatches\n"}
        git(self.project.root, "tag", "first", commit(self.project.root, files))

    def keys(self):
        table = hashlib.sha256((self.folder / "table.bin").read_bytes()).hexdigest()
        text = CONFIG.format(table=table, **self.values)
        for kind, keys in KINDS.items():
            text += f'[steps.a-{kind}]\nkind = "{kind}"\n{keys}{COMMON.format(**self.values)}'
        self.project.write({"pipeline.toml": text})
        self.run(self.project, "first-gpu", runtime=self.flags.get("runtime", "host"))
        found = self.run(self.project, "ci-gpu", "a-sdist", mode="explain", **self.flags)
        assert all(found[f"a-{kind}"].key for kind in KINDS), found
        return {kind: found[f"a-{kind}"].key for kind in KINDS}


def value(name, convert=lambda number: f"v{number}"):
    return lambda world, number: world.values.update({name: convert(number)})


def flag(name, convert):
    return lambda world, number: world.flags.update({name: convert(number)})


def file(path):
    return lambda world, number: write(world.folder, {path: str(number)})


def other_code(world, number):
    world.monkeypatch.setattr(inputs, "step_digest", lambda *_: str(number))


def shallow(world, _):
    write(world.project.root, {".git/shallow": git(world.project.root, "rev-parse", "first") + "\n"})


CHANGES = {
    "a file's content": (EVERY, file("project/data/a")),
    "a new file": (EVERY, file("project/data/b")),
    "a run bit": (EVERY, lambda world, _: (world.project.root / "data/a").chmod(0o755)),
    "a link": (EVERY, lambda world, number: (world.project.root / "data/link").symlink_to(str(number))),
    "a file outside `inputs`": (EVERY - {"check"}, file("project/other")),
    "the project's commit": (
        EVERY,
        lambda world, number: git(world.project.root, "commit", "--allow-empty", "-m", number),
    ),
    "the project's tag": (EVERY, lambda world, number: git(world.project.root, "tag", f"v{number}")),
    "an older tag of the project": (EVERY, lambda world, n: git(world.project.root, "tag", f"old{n}", "first")),
    "the project's submodule": (EVERY, lambda world, n: commit(world.project.root / "lib", message=str(n))),
    "an index flag": (EVERY, lambda world, _: git(world.project.root, "update-index", "--skip-worktree", ".gitignore")),
    "a cut in the project's history": (EVERY, shallow),
    "a .gitignore outside `inputs`": (EVERY, file("project/docs/.gitignore")),
    "the clone's excludes": (EVERY, file("project/.git/info/exclude")),
    "the user's excludes": (EVERY, file("config/git/ignore")),
    "a source's new tag": (EVERY, lambda world, number: git(world.folder / "up", "tag", f"v{number}")),
    "a source's moved tag": (EVERY, lambda world, n: git(world.folder / "up", "tag", "-f", "-m", n, "moving")),
    "a source's deleted tag": (EVERY, lambda world, _: git(world.folder / "up", "tag", "-d", "withdrawn")),
    "a deletion by a needed step": (ON_TARGET, value("deleted", lambda _: "spare")),
    "a file that a mounted link leads to": (EVERY, file("linked")),
    "a source's commit": (EVERY, lambda world, number: commit(world.folder / "up", {"new": str(number)})),
    "a patch": (EVERY, lambda world, n: world.project.write({"patches/1.patch": diff("u", "0\n", f"{n}\n")})),
    "a download": (EVERY, file("table.bin")),
    "a mounted file": (EVERY, file("models/weights")),
    "a new mounted file": (EVERY, file("models/more/weights")),
    "a needed result": (EVERY, value("result")),
    "a generated file": (ON_TARGET, value("generated")),
    "its variable": (EVERY, value("own")),
    "the target's variable": (ON_TARGET, value("shared")),
    "a passed variable": (EVERY, lambda world, number: world.monkeypatch.setenv("PASSED", str(number))),
    "a secret": (EVERY, lambda world, number: world.monkeypatch.setenv("TOKEN", f"secret{number}")),
    "its option": (EVERY, value("seen", int)),
    "an option in a template": ({"wheel", "sdist", "scripts"}, value("hidden", int)),
    "an option in a condition": ({"scripts"}, value("gate", lambda number: -number)),
    "an architecture": (ON_TARGET, value("arch", lambda _: 90)),
    "the image's recipe": (EVERY, value("pip")),
    "the image's base": (EVERY, lambda world, number: world.run.image.update(base=str(number))),
    "a package": (EVERY, lambda world, number: world.run.image.update(packages={"deb:gcc": str(number)})),
    "our own code": (EVERY, other_code),
    "--shard": (TESTS, flag("shard", lambda number: (1, number))),
    "--workers": (TESTS, flag("workers", int)),
    "-k": (TESTS, flag("passed_on", lambda number: ["-k", str(number)])),
    "--coverage": (TESTS, flag("coverage", bool)),
    "--without-gpu": (TESTS, flag("without_gpu", bool)),
    "--update-expected": (TESTS | {"analyze"}, flag("update_expected", bool)),
}


@pytest.fixture
def world(tmp_path, run, monkeypatch):
    return World(tmp_path / "one", run, monkeypatch)


@pytest.fixture
def gathered(monkeypatch):
    """The inputs of every step that ran or was explained."""
    seen, gather = [], steps.gather
    monkeypatch.setattr(steps, "gather", lambda *arguments: seen.append(gather(*arguments)) or seen[-1])
    return seen


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.slow
def test_each_change_gives_a_new_key_to_the_steps_that_can_see_it_and_to_no_other(world, seed):
    assert set(registry.KINDS.built_in) == EVERY | {"publish"}  # Never cached.
    chance, before = random.Random(seed), world.keys()
    for name in chance.sample(sorted(CHANGES), len(CHANGES)):
        affected, change = CHANGES[name]
        change(world, chance.randrange(2, 10**6))
        after = world.keys()
        assert {kind for kind in KINDS if after[kind] != before[kind]} == affected, name
        before = after


def another(kind, old):
    """A value of that type which is not `old`."""
    kind = getattr(kind, "type", kind)
    match kind:
        case inspect.UnionType():
            return another(kind.types[0], old)
        case inspect.BoolType():
            return not old
        case inspect.IntType() | inspect.FloatType():
            return (old or 0) + 1
        case inspect.VarTupleType():
            return (*(old or ()), "x")
        case inspect.DictType():
            return {**old, "x": next(iter(old.values()), "x")}
    return "x"


def test_every_setting_and_every_other_input_is_in_the_key_but_those_that_schedule_or_choose(world, gathered):
    world.keys()
    left_out = set()
    for found, _ in gathered[-len(KINDS) :]:
        evaluated = found.settings.evaluated(str, bool)
        for field in inspect.type_info(type(evaluated)).fields:
            changed = evaluated.__copy__()
            msgspec.structs.force_setattr(changed, field.name, another(field.type, getattr(evaluated, field.name)))
            try:
                key = replace(found, settings=changed.evaluated(str, bool)).key
            except (ValueError, AttributeError):  # Not valid as it stands, but `evaluated` has kept it.
                continue
            left_out |= {field.encode_name} if key == found.key else set()
        assert [f for f in StepInputs.__struct_fields__ if replace(found, **{f: "x"}).key == found.key] == ["patches"]
    scheduling = {"description", "when", "default", "cache", "runs-on", "cpus", "timeout", "memory", "shards"}
    scheduling |= {"shared-across"}
    assert left_out == scheduling | {"inputs", "sources", "downloads", "options", "mounts", "env", "runtime"}


def test_a_copy_elsewhere_with_other_times_and_inodes_has_the_same_keys(world, tmp_path):
    before = world.keys()
    shutil.copytree(
        world.folder, moved := tmp_path / "two", symlinks=True, ignore=shutil.ignore_patterns(".pipeline", "cache")
    )
    os.utime(moved / "models/weights", (0, 0))
    world.folder, world.project = moved, Project(moved / "project", moved / "cache")
    assert world.keys() == before
