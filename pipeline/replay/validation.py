"""Refusing a bundle that nox-pipeline could not have written. Its values become paths, arguments and module names."""

import json
import re
from collections.abc import Iterable
from decimal import Decimal

import msgspec
from msgspec.structs import replace

from pipeline.common.errors import ConfigError
from pipeline.common.registry import DEVICES, KINDS
from pipeline.execution.recording import exchange
from pipeline.execution.recording.bundle import Manifest
from pipeline.model.config.decode import BadKey, decode
from pipeline.model.config.file import Config, Source, Target
from pipeline.model.config.validate import validate
from pipeline.model.ids import StepId
from pipeline.model.plan import Job, Plan, Recipe, Repository, SourcePlan, without_runtime
from pipeline.model.trees import Tree
from pipeline.sources.downloads import file_name
from pipeline.sources.pin_files import is_commit, is_ref
from pipeline.storage.archive import first_unsafe_path, is_digest, is_plain_path

_MOST_WORKERS = 1024
_MOST_SHARDS = 10_000
_IMAGE = re.compile(r"(?!.*\.\.)[A-Za-z0-9][A-Za-z0-9_.:/@-]*")
_INSTRUCTIONS = {"ADD", "ARG", "CMD", "COPY", "ENTRYPOINT", "ENV", "EXPOSE", "LABEL", "RUN", "SHELL", "USER", "WORKDIR"}


def validate_bundle(manifest: Manifest) -> None:
    plan, selection = manifest.plan, manifest.plan.selection
    _require("\0" not in "".join(_strings(msgspec.to_builtins(plan))), "a NUL character")
    _tree(plan.project.files)
    _require(not plan.project.prefix or is_plain_path(plan.project.prefix), "the folder", plan.project.prefix)
    for folder in plan.project.outer_ignore_rules:
        _require(not folder or is_plain_path(folder), "the folder", folder)
    _commits(
        [*manifest.ancestors, *manifest.in_git.values(), *manifest.packs, *filter(None, [plan.project.rebased_onto])]
    )
    _digests([*manifest.in_git, *manifest.packs.values(), *filter(None, [selection.durations])])
    _require(1 <= selection.shard[0] <= selection.shard[1] <= _MOST_SHARDS, "the shard", selection.shard)
    _require(1 <= (selection.workers or 1) <= _MOST_WORKERS, "the number of workers", selection.workers)
    if plan.project.history:
        _repository(plan.project.history)
    for files in manifest.wheelhouses.values():
        _tree(files)
        _require("pins.txt" in files and all(entry.is_file for entry in files.values()), "a folder of wheels")
    for needed in manifest.results.values():
        _require((path := exchange.first_unsafe_path(needed.result)) is None, "the path", path)
        _digests([*needed.result.blobs(), *filter(None, [needed.origin.key])])
    for download in plan.downloads.values():
        _require(file_name(download).isprintable(), "the download", download.url)
    for source in plan.sources():
        _source(source)
    for name in plan.targets:
        _target(plan, name)
    for key, recipe in plan.images.items():
        _require(re.fullmatch(r"([\w+][\w.+-]*)?(@\w[\w.-]*)?", key), "the image", key)
        _recipe(recipe)
    for image in manifest.record.images.values():
        _require(all(_IMAGE.fullmatch(name) for name in image.digests), "the image", image.digests)
    earlier: dict[StepId, Job] = {}
    for job in plan.jobs:
        _job(job, plan, earlier)
        earlier[job.id] = job


def _require(holds: object, what: str, value: object = None) -> None:
    if not holds:
        raise ConfigError(f"the bundle is refused because of {what}{'' if value is None else f' {value!r:.200}'}")


def _strings(value: object) -> Iterable[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _strings(item)


def _tree(tree: Tree) -> None:
    _require((path := first_unsafe_path(tree.items())) is None, "the path", path)


def _commits(commits: Iterable[str]) -> None:
    for commit in commits:
        _require(is_commit(commit), "the commit", commit)


def _digests(digests: Iterable[str]) -> None:
    for digest in digests:
        _require(is_digest(digest), "the digest", digest)


def _repository(repository: Repository) -> None:
    _commits([repository.commit, *repository.tags.values(), *repository.shallow])
    _require(not repository.path or is_plain_path(repository.path), "the path", repository.path)
    for submodule in repository.submodules:
        _require(submodule.path and not submodule.submodules, "the submodule", submodule.path)
        _repository(submodule)


def _source(source: SourcePlan) -> None:
    _require(is_ref(source.ref), "the ref", source.ref)
    _digests(patch.digest for patch in source.patches)
    _require((path := first_unsafe_path(source.edits.items())) is None, "the path", path)
    for repository in source.repositories:
        _repository(repository)


def _target(plan: Plan, name: str) -> None:
    """Validate a target and its steps by converting them to a configuration, and checking that like a pipeline.toml."""
    target, jobs = plan.targets[name], [job for job in plan.jobs if job.target == name and not job.skip]
    _require(target.name == name and name in plan.images, "the target", name)
    # A needed step of another target is checked with that target.
    elsewhere = {need: KINDS.load(KINDS.default)(run="") for job in jobs for need in job.needed_targets}
    config = Config(
        targets={name or "the-whole-project": Target(device=target.device, archs=target.archs, python=target.python)},
        options=target.options,
        sources={source: Source(url="recorded") for source in target.sources},
        downloads=plan.downloads,
        steps=elsewhere | {job.name: replace(job.step, shared_across=()) for job in jobs},
    )

    def as_toml(pairs: list[tuple[str, object]]) -> dict[str, object]:
        return {key: value for key, value in pairs if value is not None}

    try:
        validate(
            decode(json.loads(msgspec.json.encode(config), object_pairs_hook=as_toml, parse_float=Decimal), Config)
        )
    except BadKey as error:
        raise ConfigError(f"the bundle is refused because of {error}") from None


def _recipe(recipe: Recipe) -> None:
    _require(recipe.device in DEVICES, "the device", recipe.device)
    _require(recipe.base is None or _IMAGE.fullmatch(recipe.base), "the base image", recipe.base)
    _require(re.fullmatch(r"[\d.]*t?", recipe.python or ""), "the Python version", recipe.python)
    _tree(recipe.files)
    _tree(recipe.linked_files)
    _require(all(e.is_file and "/" not in name for name, e in recipe.linked_files.items()), "a linked file")


def validate_dockerfile(dockerfile: str) -> None:
    """Refuse FROM and `COPY --from`, which could read one of the user's images. Lines are joined as Docker does."""
    lines = [line for line in dockerfile.split("\n") if line.strip() and not line.lstrip().startswith("#")]
    _require(not re.search(r"[^\S \t\n]|\\[ \t]+$|\\\\$", dockerfile, re.MULTILINE), "odd spacing in its Dockerfile")
    for instruction in filter(None, "\n".join(lines).replace("\\\n", "").split("\n")):
        word, *rest = instruction.split()
        flag = word.upper() in ("ADD", "COPY") and any(
            w.startswith("--") and not w.startswith("--chown=") for w in rest
        )
        _require(word.upper() in _INSTRUCTIONS and not flag, "the Dockerfile's line", instruction)


def _job(job: Job, plan: Plan, earlier: dict[StepId, Job]) -> None:
    _require(job.target in plan.targets and job.id not in earlier, "the step", str(job.id))
    if job.skip:
        return
    target, needs = plan.targets[job.target], [earlier.get(need) for need in job.needed_ids]
    is_its_own = without_runtime(job.image) in (job.target, f"{job.target}+{job.name}")
    _require(is_its_own and job.image in plan.images, "the image", job.image)
    _require(
        all(need and not need.skip for need in needs) and {*job.install} <= {*job.needs}, "the needs of", str(job.id)
    )
    _require({*job.shares} <= {*job.sources} <= target.sources.keys(), "the sources of", str(job.id))
    _require(
        {*job.downloads} <= plan.downloads.keys() and job.mounts.keys() == job.step.mounts.keys(),
        "the step",
        str(job.id),
    )
    _require(job.gpus >= 0, "the GPUs of", str(job.id))
    for folder in (job.src, job.workdir):
        _require(is_plain_path(folder) and re.match(r"src($|/)|sources/", folder), "the folder", folder)
    for name in (*job.env, *job.withheld):
        _require(re.fullmatch(r"[A-Za-z_]\w*", name), "the variable", name)
    _require(not job.step.host_paths(), "a check of the host's file", next(iter(job.step.host_paths()), None))
