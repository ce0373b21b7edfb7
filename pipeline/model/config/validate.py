"""The rules that span several keys of pipeline.toml."""

import graphlib
import re
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from pipeline import devices
from pipeline.common.errors import ConfigError, suggest
from pipeline.common.masking import mask_urls
from pipeline.common.registry import RUNTIMES
from pipeline.model.config import matrix, names
from pipeline.model.config.base import Image, Step, Tools
from pipeline.model.config.decode import BadKey
from pipeline.model.config.file import Config, Target
from pipeline.model.expressions import is_template

_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]*", "a name may have only letters, digits, '-', '_' and '.'"
_VARIABLE = r"[A-Za-z_][A-Za-z0-9_]*", "a variable's name may have only letters, digits and '_'"
_VARIABLES = r"[*?]*[A-Za-z_][A-Za-z0-9_*?]*", "a variable's name, or a glob with a part of one, such as SLURM_*"
_PACKAGE = r"[a-z0-9][A-Za-z0-9+.:=~*/_-]*", "one package per entry, as NAME or NAME=VERSION"
_REQUIREMENT = r"[^-\r\n][^\r\n]*", "one requirement per entry; pip's options have keys of their own, such as `pre`"
_INDEX = r"https?://\S+", "an index is an http(s) URL. For a folder of wheels, use `find-links`"
_IMAGE = r"[A-Za-z0-9][A-Za-z0-9_.:/@-]*", "an image is named like debian:12 or registry/name@sha256:..."
_PYTHON = r"3\.([89]|\d\d)(\.\d+)?|3\.(1[3-9]|[2-9]\d)(\.\d+)?t"
_PLATFORM = r"(many|musl)linux_\d_\d\d?", "a platform is a wheel's tag without the processor, such as manylinux_2_28"


def validate(config: Config) -> Config:
    """Raises BadKey. Returns the configuration with cells in place of each matrix, and image templates filled in."""
    if not config.targets:
        raise BadKey("targets", "at least one target is needed")
    for table in ("targets", "options", "sources", "downloads", "steps"):
        _require_match(table, getattr(config, table), _NAME)
    for table in ("options", "sources", "downloads", "steps"):
        _require_distinct(table, getattr(config, table), names.variable, "give the same variable name")
    common, templates = matrix.split_templates(config.image)
    check_image("image", common)
    config = replace(config, image=common, targets=_targets(config, templates))
    _check_sources(config)
    for name, step in config.steps.items():
        _check_step(f"steps.{name}", step, config)
    _check_graph(config)
    sessions = map(str, names.sessions(config))
    _require_distinct(
        "steps", sessions, names.as_nox_compares, "look like the same session to nox; rename a step or target"
    )
    return config


def _targets(config: Config, templates: Image) -> dict[str, Target]:
    """`templates` are those of `[image]`."""
    found: dict[str, Target] = {}
    for base, configured in config.targets.items():
        for name, target in matrix.expand(key := f"targets.{base}", base, configured, config).items():
            if name in found or (name != base and name in config.targets):
                raise BadKey(key, f"two targets or cells are named {name!r}. Rename a target")
            axes = [axis for axis, value in matrix.matrix_values(target).items() if isinstance(value, int | str)]
            _require_distinct(f"{key}.matrix", axes, names.variable, "give the same variable name")
            target = matrix.with_templates_filled(key, name, _target(key, target, config), templates)
            check_image(f"{key}.image", target.image)
            found[name] = target
    return found


def _require_match(key: str, values: Iterable[str], rule: tuple[str, str]) -> None:
    for value in values:
        if not re.fullmatch(rule[0], value):
            raise BadKey(key, f"{mask_urls(value)!r} is not valid: {rule[1]}")


def _require_distinct(key: str, values: Iterable[str], identity: Callable[[str], str], problem: str) -> None:
    seen: dict[str, str] = {}
    for value in values:
        if identity(value) in seen:
            raise BadKey(key, f"{seen[identity(value)]!r} and {value!r} {problem}")
        seen[identity(value)] = value


def _require_defined(key: str, what: str, values: Iterable[str] | None, defined: Iterable[str]) -> None:
    for value in values or ():
        if value not in defined:
            raise BadKey(key, f"unknown {what} {value!r}. {suggest(value, defined)}")


def check_image(key: str, image: Image | Tools) -> None:
    _require_match(f"{key}.packages", image.packages, _PACKAGE)
    _require_match(f"{key}.pip", image.pip, _REQUIREMENT)
    if isinstance(image, Image):
        _require_match(f"{key}.extra-index-url", image.extra_index_url, _INDEX)
    if isinstance(image, Image) and image.base is not None:
        _require_match(f"{key}.base", [image.base], _IMAGE)


def _check_sources(config: Config) -> None:
    hosts = [name for name, source in config.sources.items() if source.project_at]
    if len(hosts) > 1:
        raise BadKey(f"sources.{hosts[1]}.project-at", f"the project is already placed inside {hosts[0]}")
    for name, source in config.sources.items():
        if source.project_at is not None and source.project_at.strip("./") == "":
            raise BadKey(f"sources.{name}.project-at", "name a folder inside the source")


def _check_step(key: str, step: Step, config: Config) -> None:
    _require_defined(f"{key}.needs", "step", step.needs, config.steps)
    _require_defined(f"{key}.install", "step", step.install, config.steps)
    _require_defined(f"{key}.sources", "source", step.sources, config.sources)
    _require_defined(f"{key}.downloads", "download", step.downloads, config.downloads)
    _require_defined(f"{key}.options", "option", step.options, config.options)
    plain = {
        name: [each for each in getattr(step.image, name) if not is_template(each)] for name in ("packages", "pip")
    }
    check_image(f"{key}.image", replace(step.image, **plain))
    _check_sharing(key, step, config)
    _check_runtime(key, step.runtime)
    _require_match(f"{key}.pass-env", step.pass_env, _VARIABLES)
    for field in ("env", "secrets", "secret-files"):
        _require_match(f"{key}.{field}", getattr(step, field.replace("-", "_")), _VARIABLE)
    _require_match(f"{key}.mounts", step.mounts, _NAME)
    _require_distinct(f"{key}.mounts", step.mounts, names.variable, "give the same variable name")
    _require_match(f"{key}.caches", step.caches, _NAME)
    _require_match(f"{key}.caches", step.caches.values(), _VARIABLE)
    taken = [*step.caches.values(), *step.env, *step.pass_env, *step.secrets, *step.secret_files]
    for name, variable in step.caches.items():
        if taken.count(variable) > 1 or variable.startswith("PIPELINE_"):
            raise BadKey(f"{key}.caches.{name}", f"the step gets {variable} in another way already")
    if both := {*step.secrets, *step.secret_files} & {*step.pass_env, *step.env}:
        raise BadKey(f"{key}.secrets", f"{min(both)} is a secret, so it cannot also be in env or pass-env")
    start = (step.workdir or "").split("/")[0]
    if start in config.sources and step.sources is not None and start not in step.sources:
        raise BadKey(f"{key}.workdir", f"the step starts in the source {start!r}, which its `sources` leaves out")
    if step.memory is not None and step.memory < 6 << 20:
        raise BadKey(f"{key}.memory", f'{step.memory} bytes is too little for a container. Give a unit, as in "4g"')
    for folder in step.keep:
        if folder.strip("./") == "" or re.search(r"[*?[]", folder):
            raise BadKey(f"{key}.keep", f"{folder!r} must name a folder below the step's workdir, without wildcards")


def _check_runtime(key: str, name: str | None) -> None:
    if name is not None and name not in RUNTIMES:
        raise BadKey(f"{key}.runtime", f"unknown runtime {name!r}. {suggest(name, RUNTIMES.names())}")


def _check_sharing(key: str, step: Step, config: Config) -> None:
    axes = {axis for target in config.targets.values() if isinstance(target, matrix.Cell) for axis in target.values}
    _require_defined(f"{key}.shared-across", "axis", step.shared_across, axes)
    if step.once and step.shared_across:
        raise BadKey(f"{key}.shared-across", "the step runs once for the whole project already")


def _check_graph(config: Config) -> None:
    for name in (name for name, step in config.steps.items() if step.once):
        if name in (*config.targets, *names.target_names(config)):
            raise BadKey(f"steps.{name}", f"it runs once, and its results would share a folder with the target {name}")
    if name := min(config.steps.keys() & {*names.STAGES, "download"}, default=""):
        raise BadKey(f"steps.{name}", f"the session names {name}-<target> belong to a built-in stage. Rename the step")
    try:
        graphlib.TopologicalSorter({n: (*s.needs, *s.install) for n, s in config.steps.items()}).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        raise BadKey(f"steps.{cycle[0]}.needs", f"the steps form a cycle: {' -> '.join(cycle)}") from None


def _check_cross(key: str, target: Target, has_gpus: bool) -> None:
    if has_gpus:
        raise BadKey(key, f"{target.device} code cannot be cross-compiled. Build it on an aarch64 machine")
    if target.machine != "aarch64":
        raise BadKey(key, 'it needs machine = "aarch64", the only processor that can be cross-compiled for')
    if target.platform not in ("manylinux_2_28", "manylinux_2_34"):
        raise BadKey(key, 'it needs platform = "manylinux_2_28" or "manylinux_2_34"')


def _target(key: str, target: Target, config: Config) -> Target:
    try:
        device = devices.get(target.device)
    except ConfigError as error:
        raise BadKey(f"{key}.device", str(error)) from None
    _require_defined(f"{key}.options", "option", target.options, config.options)
    _require_match(f"{key}.env", target.env, _VARIABLE)
    _check_runtime(key, target.runtime)
    for name, value in target.options.items():
        if type(value) is not type(config.options[name]):
            raise BadKey(f"{key}.options.{name}", f"expected the same type as its default, {config.options[name]!r}")
    if target.python is not None and not re.fullmatch(_PYTHON, target.python):
        examples = 'such as "3.10", or a free-threaded one of 3.13 or newer, such as "3.14t"'
        raise BadKey(f"{key}.python", f"{target.python} is not a Python version of 3.8 or newer, {examples}")
    _require_match(f"{key}.toolkit", filter(None, [target.toolkit]), (r"[\d.]+", 'a toolkit is a version like "13.0"'))
    _require_match(f"{key}.platform", [] if target.platform is None else [target.platform], _PLATFORM)
    if target.cross:
        _check_cross(f"{key}.cross", target, device.HAS_GPUS)
    try:
        archs = dict.fromkeys(device.architecture(arch) for arch in target.archs)
    except ValueError as error:
        raise BadKey(f"{key}.archs", str(error)) from None
    return replace(target, archs=tuple(archs))
