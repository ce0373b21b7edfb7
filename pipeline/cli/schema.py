"""`pipeline schema`: the JSON Schema of pipeline.toml, for editors."""

import argparse
import json
from functools import reduce
from operator import or_
from types import GenericAlias
from typing import Any

import msgspec

from pipeline.common.registry import KINDS
from pipeline.model.config.file import Config


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Save it, and begin pipeline.toml with the line `#:schema ./pipeline.schema.json`."


def schema() -> dict[str, Any]:
    steps = GenericAlias(dict, (str, reduce(or_, map(KINDS.load, KINDS.names()))))
    config = msgspec.defstruct(
        "Config",
        [("steps", steps, {})],
        bases=(Config,),
        frozen=True,
        kw_only=True,
        namespace={"__doc__": Config.__doc__},
    )
    found = msgspec.json.schema(config)
    found["$defs"][KINDS.load(KINDS.default).__name__]["required"].remove("kind")
    del found["$defs"]["Config"]["properties"]["steps"]["additionalProperties"]["discriminator"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **_widened(found)}


def _widened(node: Any) -> Any:
    """Allow the other spellings that pipeline.toml accepts, such as "4g" for a size or a string for a list."""
    if isinstance(node, list):
        return [_widened(each) for each in node]
    if not isinstance(node, dict):
        return node
    wider = dict.fromkeys(["size", "duration", "one or many"], "string") | {
        "version": "number",
        "architecture": "number",
    }
    extra = wider.get(node["title"]) if isinstance(node.get("title"), str) else None
    widened = {key: _widened(value) for key, value in node.items()}
    return widened | {"type": [node["type"], extra]} if extra and isinstance(node.get("type"), str) else widened


def run(arguments: argparse.Namespace) -> int:
    print(json.dumps(schema(), indent=2))
    return 0
