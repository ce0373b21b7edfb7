"""A draft as the text of pipeline.toml."""

import json
import re
import textwrap
from typing import Any

import jinja2

from pipeline.common.locations import DATA

_LONGEST_INLINE_LIST = 80


def render(draft: dict[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(DATA / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"toml": _value, "key": _key, "script": _script, "literal": literal, "comment": _comment}
    return environment.get_template("pipeline.toml.j2").render(draft)


def _value(value: bool | str | list[str]) -> str:
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, str):
        if '"' in value and "'" not in value and value.isprintable():
            return f"'{value}'"
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    items = list(map(_value, value))
    inline = f"[{', '.join(items)}]"
    return inline if len(inline) <= _LONGEST_INLINE_LIST else "[\n" + "".join(f"  {item},\n" for item in items) + "]"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _script(commands: list[str]) -> str:
    text = "\n".join(commands)
    fits_a_block = "\n" in text and "'''" not in text and text.replace("\n", "").isprintable()
    return f"'''\n{text}\n'''" if fits_a_block else _value(text)


def literal(value: str | list[str]) -> str | list[str]:
    """A Jinja template that gives this very text."""

    def escape(text: str) -> str:
        return re.sub(r"\{[{%#]", lambda match: f"{{{{ '{match[0]}' }}}}", text) if re.search(r"\{[{%]", text) else text

    return escape(value) if isinstance(value, str) else list(map(escape, value))


def _comment(text: str) -> str:
    return textwrap.fill(text, 118, initial_indent="# - ", subsequent_indent="#   ", break_on_hyphens=False)
