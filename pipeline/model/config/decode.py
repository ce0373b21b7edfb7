"""Converting parsed TOML to the typed model. It accepts spellings such as "4g", and each error names its key."""

import re
from decimal import Decimal
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from pipeline.common.errors import ConfigError, suggest
from pipeline.common.registry import KINDS
from pipeline.model.config.base import Step
from pipeline.model.trees import is_inside

T = TypeVar("T")
_type_info = cache(inspect.type_info)

_SHAPES: dict[type[inspect.Type], tuple[tuple[type, ...], str]] = {
    inspect.BoolType: ((bool,), "true or false"),
    inspect.IntType: ((int,), "a whole number"),
    inspect.FloatType: ((int, Decimal), "a number"),
    inspect.StrType: ((str,), "a string"),
    inspect.LiteralType: ((str, int), "a string"),
    inspect.VarTupleType: ((list,), "a list"),
    inspect.ListType: ((list,), "a list"),
    inspect.DictType: ((dict,), "a table"),
    inspect.StructType: ((dict,), "a table"),
}


class BadKey(ConfigError):
    """An error in one key of pipeline.toml. The loader prefixes the file's name."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key}: {problem}" if key else problem)


def decode(data: dict[str, Any], model: type[T]) -> T:
    """`data` holds its floats as Decimal, so that 3.10 can be told from 3.1."""
    result: T = _convert(data, inspect.type_info(model), "")
    return result


def parse_size(text: str) -> int:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])i?)?b?", text.strip().lower())):
        raise ValueError(f'{text!r} is not a size such as "512m" or "4 GB"')
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


def _duration(text: str) -> int:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)\s*([smhdw])", text.strip().lower())):
        raise ValueError(f'{text!r} is not a duration such as "12h" or "1d"')
    return round(float(match[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}[match[2]])


def _version(value: object) -> object:
    if isinstance(value, Decimal) and re.fullmatch(r"\d+\.[1-9]0", str(value)):
        raise ValueError(f'TOML reads {value} as the number {float(value)}. Quote it: "{value}"')
    text = str(value).strip() if type(value) in (int, Decimal, str) else value
    if isinstance(text, str) and not re.fullmatch(r"\d+(\.\d+){0,2}t?", text):
        raise ValueError(f'{value!r} is not a version such as "3.12" or "13.0"')
    return text


def _axis_value(value: object) -> object:
    if isinstance(value, dict):
        return {name: _axis_value(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_axis_value(each) for each in value]
    if not isinstance(value, bool | int | Decimal | str) or "\0" in str(value):
        raise ValueError(f"{value!r} is not a number, a boolean, a list, a table or a string without NUL")
    return str(value) if isinstance(value, Decimal) else value


def _normalize(value: object, title: str | None) -> object:
    match title, value:
        case "size", str(text):
            return parse_size(text)
        case "duration", str(text):
            return _duration(text)
        case "version", _:
            return _version(value)
        case "axis value", _:
            return _axis_value(value)
        case "architecture", int() | Decimal():
            return str(value)
        case "one or many", str():
            return [value]
        case "relative path", str(path) if not is_inside(path.removeprefix("!")):
            raise ValueError(f"{path!r} must be a relative path without '..'")
    return value


def _convert(value: Any, wanted: inspect.Type, key: str) -> Any:
    if isinstance(wanted, inspect.Metadata):
        title = (wanted.extra_json_schema or {}).get("title")
        try:
            return _convert(_normalize(value, title), _kind(value, key) if title == "step" else wanted.type, key)
        except ValueError as error:
            raise BadKey(key, str(error)) from None
    if isinstance(wanted, inspect.UnionType):
        return _convert(value, _member(value, wanted, key), key)
    if not _fits(value, wanted):
        raise _wrong_type(value, [wanted], key)
    match wanted:
        case inspect.StructType():
            return _table(value, wanted, key)
        case inspect.DictType():
            return {name: _convert(item, wanted.value_type, f"{key}.{name}") for name, item in value.items()}
        case inspect.VarTupleType() | inspect.ListType():
            return [_convert(item, wanted.item_type, f"{key}[{index}]") for index, item in enumerate(value)]
        case inspect.LiteralType() if value not in wanted.values:
            raise BadKey(key, f"unknown value {value!r}. {suggest(str(value), map(str, wanted.values))}")
        case inspect.StrType() if "\0" in value:
            raise BadKey(key, "a string cannot hold a NUL character")
    return float(value) if isinstance(value, Decimal) else value


def _bare(wanted: inspect.Type) -> inspect.Type:
    return wanted.type if isinstance(wanted, inspect.Metadata) else wanted


def _fits(value: object, wanted: inspect.Type) -> bool:
    shape = _SHAPES.get(type(_bare(wanted)))
    return shape is None or type(value) in shape[0]


def _wrong_type(value: object, choices: list[inspect.Type], key: str) -> BadKey:
    expected = " or ".join(dict.fromkeys(_SHAPES[type(_bare(choice))][1] for choice in choices))
    found = "a table" if isinstance(value, dict) else msgspec.json.Encoder(decimal_format="number").encode(value)
    return BadKey(key, f"expected {expected}, found {found if isinstance(found, str) else found.decode()[:60]}")


def _member(value: Any, union: inspect.UnionType, key: str) -> inspect.Type:
    members = [member for member in union.types if not isinstance(member, inspect.NoneType)]
    fitting = members if len(members) == 1 else [member for member in members if _fits(value, member)]
    if not fitting:
        raise _wrong_type(value, members, key)
    return fitting[0]


def _kind(table: object, key: str) -> inspect.Type:
    kind = str(table.get("kind", KINDS.default)) if isinstance(table, dict) else KINDS.default
    try:
        settings = KINDS.load(kind)
    except ConfigError as error:
        raise BadKey(f"{key}.kind", str(error)) from None
    if not (isinstance(settings, type) and issubclass(settings, Step) and settings.__struct_config__.tag == kind):
        raise BadKey(f"{key}.kind", f"its package must give a subclass of Step with tag={kind!r}")
    return _type_info(settings)


def _table(value: dict[str, Any], wanted: inspect.StructType, key: str) -> Any:
    fields = {field.encode_name: field for field in wanted.fields}
    prefix = f"{key}." if key else ""
    given = {name: item for name, item in value.items() if name != wanted.tag_field}
    if unknown := sorted(given.keys() - fields.keys()):
        where = f" for a {wanted.tag} step" if wanted.tag else ""
        raise BadKey(prefix + unknown[0], f"unknown key{where}. {suggest(unknown[0], fields)}")
    for name, field in fields.items():
        if field.required and name not in given:
            raise BadKey(prefix + name, "this key is required")
    converted = {name: _convert(item, fields[name].type, prefix + name) for name, item in given.items()}
    try:
        return msgspec.convert(converted, wanted.cls)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$.")
        raise BadKey(prefix + path.rstrip("`") if path else key, problem) from None
