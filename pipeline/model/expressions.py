"""Jinja in `when` conditions and `env` values."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import jinja2
import jinja2.sandbox

from pipeline.common.errors import ConfigError, suggest


class _Unknown(jinja2.StrictUndefined):
    """An undefined name whose error message suggests the nearest defined one."""

    @property
    def _undefined_message(self) -> str:
        name, known = str(self._undefined_name), self._undefined_obj
        if isinstance(known, Named):
            return f"unknown {known.what} {name!r}. {suggest(name, known.values)}"
        return f"unknown name {name!r}"


class Named:
    """A mapping for templates, such as `options`. `options.a_b` also finds `a-b`, and `options.items` is no method."""

    __slots__ = ("values", "what")

    def __init__(self, what: str, values: Mapping[str, object]) -> None:
        self.what = what
        self.values = values


class Joined(list[str]):
    """A list for templates, such as `archs`, that is joined by `;` where it is used as text."""

    def __str__(self) -> str:
        return ";".join(self)

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return Joined(found) if isinstance(index, slice) else found

    def __eq__(self, other: object) -> bool:
        return other in (str(self), tuple(self), [*self])

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __getattr__(self, name: str) -> Any:
        """The methods of text, as in `archs.split(";")`."""
        return getattr(str(self), name)


class _Environment(jinja2.sandbox.SandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.getitem(obj, attribute) if isinstance(obj, Named) else super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if not isinstance(obj, Named):
            return super().getitem(obj, argument)
        values = {name.replace("-", "_"): value for name, value in obj.values.items()} | dict(obj.values)
        return values[argument] if argument in values else self.undefined(obj=obj, name=argument)


_JINJA = _Environment(undefined=_Unknown, keep_trailing_newline=True, finalize=lambda value: text(value))


def text(value: object) -> str:
    """A value as the text of an environment variable. Booleans are `true` and `false`, as in TOML."""
    return str(value).lower() if isinstance(value, bool) else str(value)


@cache
def _condition(expression: str) -> Callable[..., object]:
    bare = expression.strip().removeprefix("{{").removesuffix("}}")
    return _JINJA.compile_expression(bare, undefined_to_none=False)


def holds(expression: str, variables: Mapping[str, object]) -> bool:
    try:
        return bool(_condition(expression)(**variables))
    except (jinja2.TemplateError, TypeError, ArithmeticError) as error:
        raise ConfigError(f"{error} (in {expression!r})") from None


def is_template(value: object) -> bool:
    return isinstance(value, str) and ("{{" in value or "{%" in value)


@cache
def _template(source: str) -> jinja2.Template:
    return _JINJA.from_string(source)


def render(template: bool | int | str, variables: Mapping[str, object]) -> str:
    if not is_template(template):
        return text(template)
    try:
        return _template(template).render(variables)
    except (jinja2.TemplateError, TypeError, ArithmeticError) as error:
        raise ConfigError(f"{error} (in {template!r})") from None
