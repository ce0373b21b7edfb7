"""Everything that a step can observe, as one value. Its workspace, its environment and its cache key come from it."""

import posixpath
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import replace

from pipeline.model.config.base import Scalar
from pipeline.model.config.kinds import AnyStep
from pipeline.model.ids import StepId
from pipeline.model.plan import Data, IgnoreRules, Patch, Repository, Selection
from pipeline.model.trees import Entry, Tree, digest_of

Summary = dict[str, str]
"""Inputs item by item, such as {"file setup.py": HASH, "option debug": "True"}. Two of them say why a step ran."""

BUILD_FOLDER = "$PIPELINE_BUILD"
"""How `keep` names the workspace's own build folder."""

_PARTS = {
    "settings": "step's settings",
    "target": "target's settings",
    "env": "variables",
    "files": "project's files",
    "ignore_rules": "ignore rules",
    "git_shows": "step's `inputs`",
}
_ITEMS = {
    "settings": "steps.{id.name}.{}",
    "target": "targets.{id.target}.{}",
    "env": "variable {}",
    "options": "option {}",
    "files": "file {}",
    "ignore_rules": "the ignore rules",
    "git_shows": "steps.{id.name}.inputs",
    "patches": "patch {}",
    "downloads": "download {}",
    "code": "nox-pipeline itself",
    "image": "image {}",
    "packages": "package {}",
    "secrets": "the set of its secrets",
    "commits": "commit or tags of {}",
    "patched": "patched tree of {}",
    "history": "commit or tags of the project",
    "mounts": "mount {}",
    "needed": "result of {}",
    "generated": "what needed steps generated in {}",
    "deleted": "what needed steps deleted in {}",
    "dependencies": "dependency {}",
    "shares": "the set of sources that it shares with later steps",
    "selection": "flag {}",
    "covered_files": "covered file {}",
    "left_out_of_sdist": "file {}, which the sdist lacks,",
}
_WHOLE = ("history", "ignore_rules")
"""Fields that are one item each in a summary."""
_READABLE = ("option ", "package ", "runtime")
"""Items that a summary holds as they are. The others are hashed, since a variable may hold something private."""


class TargetSettings(Data, frozen=True, kw_only=True):
    device: str
    toolkit: str | None
    archs: tuple[str, ...]
    python: str | None
    platform: str | None = None
    cpu_baseline: str | None = None
    emulated: str | None = None
    """With `cross`: the processor that its compilers build for, and that its Python runs on under QEMU."""
    device_settings: dict[str, Any] = {}
    """The keys of `[devices.NAME]` that can affect the step."""


class StepDefinition(Data, frozen=True, kw_only=True):
    """The inputs known at planning time. `--import` and the merging of shards compare these between machines."""

    id: StepId
    settings: AnyStep
    """With templates and conditions evaluated, and without the keys that only schedule it. See `Step.evaluated`."""
    target: TargetSettings
    src: str
    """Its copy of the project, relative to the workspace."""
    workdir: str
    gpus: int
    install: tuple[str, ...]
    shares: tuple[str, ...]
    """The sources in which this step generates files that later steps see."""
    patches: tuple[Patch, ...]
    downloads: dict[str, tuple[str, str]]
    """By name: the path in the workspace, and the SHA-256."""
    env: dict[str, str]
    options: dict[str, Scalar]
    files: Tree
    ignore_rules: IgnoreRules | None
    """For `fail-if-dirty`."""
    git_shows: tuple[str, ...] | None
    """For `git = true`: the step's `inputs`. Outside them, git does not report a missing file as deleted."""

    @property
    def kept(self) -> list[str]:
        """Its `keep` folders, relative to the workspace."""
        return [
            "build" if folder == BUILD_FOLDER else posixpath.normpath(f"{self.workdir}/{folder}")
            for folder in self.settings.keep
        ]

    def parts(self) -> dict[str, str]:
        """A hash of each part that is not empty. `pass-env` variables are left out: they may differ."""
        own = replace(self, env={name: value for name, value in self.env.items() if not self.settings.passes(name)})
        parts = {name: getattr(own, name) for name in StepDefinition.__struct_fields__}
        return {part_name(name): digest_of(_as_written(value)) for name, value in parts.items() if value}


class StepInputs(StepDefinition, frozen=True, kw_only=True):
    """The definition, plus what earlier tasks made for the step. It contains no path or time of this machine."""

    code: str
    """A hash of the code of nox-pipeline and its plug-ins that can affect the step."""
    runtime: str
    image: dict[str, str]
    """Hashes of the image's recipe and base."""
    packages: dict[str, str]
    secrets: tuple[str, ...]
    """The names of the secrets that are set, never their values."""
    commits: dict[str, tuple[Repository, ...]]
    """By source: its commit and tags, then those of its submodules. Their URLs are left empty."""
    patched: dict[str, str]
    """By source: git's hash of the patched tree."""
    history: Repository | None
    """For `git = true`: the project's commit and tags. `path` is the project's folder in its repository."""
    mounts: dict[str, str]
    """By name: a hash of the content."""
    needed: dict[str, Tree]
    """By step: its result."""
    generated: dict[str, Tree]
    """By source: what the needed steps wrote into it."""
    deleted: dict[str, tuple[str, ...]]
    """By source: the paths that the needed steps deleted in it."""
    dependencies: Tree
    """The wheels that the installed wheels require."""
    selection: Selection
    """The flags that this kind of step reads. The others have their defaults."""
    covered_files: Tree
    """The whole project where coverage is measured, since the report shows files that `inputs` leaves out."""
    left_out_of_sdist: Tree = {}
    """For a build from an sdist on a GPU target: the GPU sources that it lacks, and the files that mark packages."""

    @property
    def key(self) -> str:
        """The step sees the patched tree and not the patches, so rewording a patch's header changes nothing."""
        return digest_of(replace(self, patches=()))

    def summary(self) -> Summary:
        env = {name: value for name, value in self.env.items() if not name.startswith("PIPELINE_OPTION_")}
        values = msgspec.to_builtins(replace(self, env=env, patches={patch.name: patch for patch in self.patches}))
        items = {
            _ITEMS.get(field, f"{field} {{}}").format(name, id=self.id).strip(): item
            for field, value in values.items()
            for name, item in (value if isinstance(value, dict) and field not in _WHOLE else {"": value}).items()
        }
        return {name: str(item) if name.startswith(_READABLE) else digest_of(item)[:32] for name, item in items.items()}


def part_name(field: str) -> str:
    """What messages call a field of `StepDefinition`."""
    return _PARTS.get(field, field)


def keys_of(table: msgspec.Struct) -> dict[str, Any]:
    """Its values by their names in pipeline.toml, a step's `kind` among them."""
    config = table.__struct_config__
    kind = {config.tag_field: config.tag} if config.tag_field else {}
    return kind | dict(zip(table.__struct_encode_fields__, msgspec.structs.astuple(table), strict=True))


def written_keys(table: msgspec.Struct) -> dict[str, Any]:
    """The keys that differ from their defaults. A hash of these stays the same when the table gets a new key."""
    defaults = _defaults(type(table))
    return {name: value for name, value in keys_of(table).items() if value != defaults.get(name)}


@cache
def _defaults(table: type[msgspec.Struct]) -> dict[str, Any]:
    return {
        field.encode_name: field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        for field in msgspec.structs.fields(table)
    }


def _as_written(value: object) -> object:
    if isinstance(value, msgspec.Struct) and not isinstance(value, Entry):
        value = written_keys(value)
    if isinstance(value, dict):
        return {name: _as_written(item) for name, item in value.items()}
    return [_as_written(item) for item in value] if isinstance(value, tuple) else value


def differences(before: Summary, now: Summary) -> list[str]:
    """In the order of the fields, so that a changed setting is not lost behind many changed files."""
    found, fields = [], list(dict.fromkeys(name.split()[0] for name in (*now, *before)))
    for name in sorted(now.keys() | before.keys(), key=lambda name: (fields.index(name.split()[0]), name)):
        old, new = before.get(name), now.get(name)
        if old != new:
            change = "was added" if old is None else "was removed" if new is None else "changed"
            if change == "changed" and name.startswith(_READABLE):
                change += f" from {old} to {new}"
            found.append(f"{name} {change}")
    return found
