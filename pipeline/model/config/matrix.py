"""Expanding a target's `matrix` into cells, and filling in the templates of each target's image."""

import difflib
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec.structs import asdict, fields, replace

from pipeline.common.errors import ConfigError, suggest
from pipeline.model.config.base import Image, Tools
from pipeline.model.config.decode import BadKey, decode
from pipeline.model.config.file import Config, Target
from pipeline.model.expressions import Joined, Named, is_template, render, text

ImageOrTools = TypeVar("ImageOrTools", Image, Tools)

MOST_CELLS = 1000
_KEYS = {field.encode_name: field.name for field in fields(Target) if field.name not in ("matrix", "exclude")}
_TABLE_KEYS = ("image", "env", "options")
"""An axis with one of these names holds tables that are merged into the target's."""
_SELECTABLE = ("device", "toolkit", "python", "platform", "machine")


class Cell(Target, frozen=True, kw_only=True):
    """One combination of a matrix. It takes the place of its target in a validated `Config.targets`."""

    cell_of: str
    values: dict[str, Any]
    """By axis."""
    labels: dict[str, str]
    """By axis: the value's part of the cell's name."""


def base_name(name: str, target: Target) -> str:
    """The name of the `[targets.NAME]` table that defines a target or a cell."""
    return target.cell_of if isinstance(target, Cell) else name


def members(name: str, config: Config) -> list[str]:
    """The cells of the target `name`, or only `name` if it is a cell or has no matrix. Empty if it is unknown."""
    return [name] if name in config.targets else [n for n, t in config.targets.items() if base_name(n, t) == name]


def matrix_values(target: Target) -> dict[str, Any]:
    """What templates see as `matrix`: each axis, and each entry of a table under its own name if that is unique."""
    values = target.values if isinstance(target, Cell) else {}
    entries = [entry for value in values.values() if isinstance(value, dict) for entry in value.items()]
    names = [name for name, _ in entries]
    return {name: value for name, value in entries if names.count(name) == 1} | values


def selectable(name: str, target: Target) -> dict[str, str]:
    """What `--select` compares with, as text."""
    keys = {key: value for key in _SELECTABLE if (value := getattr(target, key))}
    return {"target": base_name(name, target)} | _as_text(matrix_values(target)) | keys


def _as_text(values: Mapping[str, Any]) -> dict[str, str]:
    """A table goes by its `name` or else its first entry, and each of its entries by `AXIS.ENTRY`."""
    found: dict[str, str] = {}
    for axis, value in values.items():
        if isinstance(value, dict):
            found |= {f"{axis}.{name}": each for name, each in _as_text(value).items()}
        found[axis] = _text(value)
    return found


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return _text(value.get("name", next(iter(value.values()), "")))
    return ",".join(map(_text, value)) if isinstance(value, list | tuple) else text(value)


def template_variables(name: str, target: Any, matrix: Mapping[str, Any]) -> dict[str, object]:
    """The names that every template can use. `target` is a Target or a TargetPlan."""
    keys = {key: getattr(target, key) or "" for key in _SELECTABLE}
    tables = {axis: Named(f"entry of {axis}", v) if isinstance(v, dict) else v for axis, v in matrix.items()}
    return {"target": name, "archs": Joined(target.archs), **keys, "matrix": Named("axis", tables)}


def expand(key: str, name: str, target: Target, config: Config) -> dict[str, Target]:
    """The cells of a target by name, or else the target itself."""
    if not target.matrix:
        if target.exclude:
            raise BadKey(f"{key}.exclude", "the target has no `matrix` to exclude from")
        return {name: target}
    axes = {axis: _axis(f"{key}.matrix.{axis}", axis, values, config) for axis, values in target.matrix.items()}
    if (count := math.prod(map(len, axes.values()))) > MOST_CELLS:
        raise BadKey(f"{key}.matrix", f"it has {count} combinations, and at most {MOST_CELLS} are allowed")
    cells = [
        _cell(key, name, target, dict(zip(axes, chosen, strict=True)))
        for chosen in itertools.product(*(axis.items() for axis in axes.values()))
    ]
    excluded = {
        index for n, rule in enumerate(target.exclude) for index in _matching(f"{key}.exclude[{n}]", rule, cells)
    }
    if len(excluded) == len(cells):
        raise BadKey(f"{key}.exclude", "it leaves no cell")
    return {"-".join([name, *cell.labels.values()]): cell for index, cell in enumerate(cells) if index not in excluded}


def _axis(key: str, axis: str, values: Sequence[Any], config: Config) -> dict[str, Any]:
    """The axis's values by label."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", axis) or axis == "target":
        raise BadKey(key, "an axis needs a name of letters, digits, '-' and '_', other than `target`")
    if not values:
        raise BadKey(key, "an axis needs at least one value")
    if type(values[0]) is not dict:
        _refuse_misspelt_key(key, "axis", axis, config)
    for table in (value for value in values if isinstance(value, dict) and axis not in _TABLE_KEYS):
        for entry in table:
            _refuse_misspelt_key(f"{key}.{entry}", "entry", entry, config)
    for entries in range(1, 1 + max(1, *(len(value) if isinstance(value, dict) else 1 for value in values))):
        labels = [_label(axis, value, entries) for value in values]
        if len({label.lower() for label in labels}) == len(values):
            return dict(zip(labels, values, strict=True))
    twice = next(label for label in labels if [each.lower() for each in labels].count(label.lower()) > 1)
    advice = "Remove one, or write them as tables with a `name` each"
    raise BadKey(key, f"two of its values would both give cells the name {twice!r}. {advice}")


def _refuse_misspelt_key(key: str, what: str, name: str, config: Config) -> None:
    """It would be a value that nothing reads, and the cells would silently get the key's default."""
    if name not in _KEYS and (near := difflib.get_close_matches(name, _KEYS, n=1, cutoff=0.8)):
        word = name.replace("-", "_")
        uses = (f".{name}", f".{word}", f"['{name}']", f"PIPELINE_MATRIX_{word.upper()}")
        if not any(use.encode() in msgspec.json.encode(config) for use in uses):
            problem = f"unknown {what}: it is no key of a target, and nothing uses it"
            raise BadKey(key, f"{problem}. Did you mean {near[0]!r}?")


def _label(axis: str, value: Any, entries: int = 1) -> str:
    """A label starts with a letter and has no dash. nox would read `cuda-12.10` as a sum, equal to `cuda-12.1`.

    A table without a `name` is labelled by its first `entries` entries.
    """
    if isinstance(value, dict):
        first = [(axis, value["name"])] if "name" in value else list(value.items())[:entries]
        return "_".join(_label(name, each) for name, each in first) or _label(axis, False)
    prefix = "py" if axis == "python" else re.sub(r"\W", "_", axis, flags=re.ASCII)
    if axis[-1:].isdigit():
        prefix += "_"
    if isinstance(value, bool) or not _text(value):
        return prefix if value else f"no{prefix}"
    word = re.sub(r"[^A-Za-z0-9.]+", "_", _text(value)).strip("_.")[:60]
    return word if word[:1].isalpha() else prefix + word


def _cell(key: str, name: str, target: Target, chosen: Mapping[str, tuple[str, Any]]) -> Cell:
    settings, set_by = asdict(replace(target, matrix={}, exclude=())), dict[str, str]()
    for axis, (_, value) in chosen.items():
        given = value if isinstance(value, dict) and axis not in _TABLE_KEYS else {axis: value}
        for own in (own for own in given if own in _KEYS):
            if own not in _TABLE_KEYS and set_by.setdefault(own, axis) != axis:
                raise BadKey(f"{key}.matrix", f"the axes {set_by[own]} and {axis} both set `{own}`")
            try:
                new = getattr(decode({own: given[own]}, Target), _KEYS[own])
            except BadKey as error:
                raise BadKey(f"{key}.matrix.{axis}", str(error).removeprefix(f"{axis}: ")) from None
            old = settings[_KEYS[own]]
            settings[_KEYS[own]] = (
                merged_images(old, new) if own == "image" else old | new if own in _TABLE_KEYS else new
            )
    values, labels = {axis: v for axis, (_, v) in chosen.items()}, {axis: label for axis, (label, _) in chosen.items()}
    return Cell(**settings, cell_of=name, values=values, labels=labels)


def merged_images(first: Image, second: Image) -> Image:
    """Lists are joined, and any other value of `second` wins."""
    pairs = ((key, getattr(first, key), value) for key, value in asdict(second).items())
    given = {key: old + new if isinstance(old, tuple) else new for key, old, new in pairs if new not in (None, "")}
    return replace(first, **given)


def _matching(key: str, rule: Mapping[str, Any], cells: Sequence[Cell]) -> list[int]:
    """The positions of the cells that one entry of `exclude` names. A list in it means any of its values."""
    wanted = dict(_conditions(rule))
    known = [_as_text(matrix_values(cell)) for cell in cells]
    axes = {axis for each in known for axis in each}
    if unknown := sorted(wanted.keys() - axes):
        raise BadKey(key, f"unknown axis {unknown[0]!r}. {suggest(unknown[0], axes)}")
    for axis, (whole, *alternatives) in wanted.items():
        there = {each[axis] for each in known if axis in each}
        if whole not in there and (value := min({*alternatives} - there, default=None)) is not None:
            raise BadKey(key, f"it matches no cell: {axis} is never {value!r}. {suggest(value, there)}")
    found = [n for n, each in enumerate(known) if all(each.get(axis) in values for axis, values in wanted.items())]
    if not (found and wanted):
        raise BadKey(key, "it matches no cell" if wanted else "it is empty")
    return found


def _conditions(rule: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, list[str]]]:
    """Each axis with the value as a whole, followed by its alternatives."""
    for axis, value in rule.items():
        if isinstance(value, dict):
            yield from _conditions(value, f"{prefix}{axis}.")
        else:
            yield prefix + axis, [_text(value), *map(_text, value if isinstance(value, list) else [value])]


def split_templates(image: Image) -> tuple[Image, Image]:
    """The image's plain entries, and its templates."""

    def part(templates: bool) -> Image:
        kept: dict[str, Any] = {}
        for key, value in asdict(image).items():
            if isinstance(value, tuple):
                kept[key] = tuple(each for each in value if is_template(each) == templates)
            elif is_template(value) == templates:
                kept[key] = value
        return Image(**kept)

    return part(False), part(True)


def rendered(key: str, image: ImageOrTools, variables: Mapping[str, object]) -> ImageOrTools:
    """The image with its templates filled in. One that gives nothing is left out."""
    changed: dict[str, Any] = {}
    for name, value in asdict(image).items():
        try:
            if is_template(value):
                changed[name] = render(value, variables).strip() or None
            elif isinstance(value, tuple) and any(map(is_template, value)):
                changed[name] = tuple(filter(None, (render(each, variables).strip() for each in value)))
        except ConfigError as error:
            where = variables["target"] or "a step with `once = true`"
            raise BadKey(f"{key}.{name.replace('_', '-')}", f"for {where}: {error}") from None
    return replace(image, **changed) if changed else image


def with_templates_filled(key: str, name: str, target: Target, common: Image) -> Target:
    """`common` holds the templates of `[image]`, which give each target its own values."""
    variables = template_variables(name, target, matrix_values(target))
    image = merged_images(rendered("image", common, variables), rendered(f"{key}.image", target.image, variables))
    try:
        runs_on = tuple(filter(None, (render(label, variables) for label in target.runs_on)))
    except ConfigError as error:
        raise BadKey(f"{key}.runs-on", str(error)) from None
    return replace(target, image=image, runs_on=runs_on)
