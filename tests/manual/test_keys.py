"""The reference's tables of keys against the schema, for each table of pipeline.toml and each kind of step."""

import re
import tomllib
from decimal import Decimal

import msgspec
import pytest

from pipeline.cli.schema import schema
from pipeline.model.config.decode import decode
from pipeline.model.config.file import Config
from tests.manual.pages import section
from tests.support.projects import REPOSITORY

REFERENCE = REPOSITORY / "docs/reference"
HEADER = "| key | type | default | meaning | example |\n| --- | --- | --- | --- | --- |\n"
STEP = ("steps.md", "Keys of every step")
TEST_STEP = ("test-steps.md", "Keys of every test step")
SECTIONS = {
    "Image": [("configuration.md", "`[image]`")],
    "Target": [("configuration.md", "`[targets.NAME]`")],
    "DeviceDescription": [("configuration.md", "`[devices.NAME]`")],
    "Source": [("configuration.md", "`[sources.NAME]`")],
    "PatchFolder": [("configuration.md", "A conditional entry of `patches`")],
    "Download": [("configuration.md", "`[downloads.NAME]`")],
    "Cache": [("configuration.md", "`[cache]`")],
    "Slurm": [("configuration.md", "`[slurm]`")],
    "Ci": [("ci.md", "`[ci]`")],
    "PullRequest": [("ci.md", "`[ci.pull-request]`")],
    "Label": [("ci.md", "`[ci.labels.NAME]`")],
    "Nightly": [("ci.md", "`[ci.nightly]`")],
    "Release": [("ci.md", "`[ci.release]`")],
    "RemoteCacheAccess": [("ci.md", "`[ci.remote-cache]`")],
    "Tools": [("steps.md", "A step's `image`")],
    "ShellStep": [STEP, ("steps.md", "Shell steps")],
    "WheelStep": [STEP, ("steps.md", "Wheel steps")],
    "SdistStep": [STEP, ("steps.md", "Sdist steps")],
    "PublishStep": [STEP, ("steps.md", "Publish steps")],
    "Destination": [("steps.md", "`[steps.NAME.variants.GLOB]`")],
    "PytestStep": [STEP, TEST_STEP, ("test-steps.md", "pytest steps")],
    "CtestStep": [STEP, TEST_STEP, ("test-steps.md", "ctest steps")],
    "ScriptsStep": [STEP, TEST_STEP, ("test-steps.md", "Scripts steps")],
    "Script": [("test-steps.md", "`[steps.NAME.scripts.SCRIPT]`")],
    "CheckStep": [STEP, ("check-step.md", "Keys")],
    "Consumer": [("check-step.md", "`consumer`")],
    "AnalyzeStep": [STEP, ("analyze-step.md", "Keys")],
}
"""For each table of the schema, the sections that list its keys. A later section may repeat a key to override it."""
FIXED = {("SdistStep", "once"), *(("PublishStep", key) for key in ("once", "sources", "downloads"))}
"""Keys that can only have their default."""
TYPE_WORDS = {"boolean": "boolean", "integer": "integer", "number": "number", "string": "string"}
TYPE_WORDS |= {"array": "list", "object": "table"}
DEFINITIONS = schema()["$defs"]
each_table = pytest.mark.parametrize("table", SECTIONS)


def structs(cls=msgspec.Struct):
    for subclass in cls.__subclasses__():
        if subclass.__module__.startswith(("pipeline.model.config", "pipeline.steps")):
            yield subclass
            yield from structs(subclass)


def fields(table):
    (cls,) = {cls for cls in structs() if cls.__name__ == table and cls.__struct_config__.forbid_unknown_fields}
    return {field.encode_name: field for field in msgspec.structs.fields(cls)}


def documented(table):
    """Each key's row, as a dict by column."""
    found = {}
    for page, heading in SECTIONS[table]:
        _, rest = section(REFERENCE / page, heading).split(HEADER)
        for line in rest.partition("\n\n")[0].strip().splitlines():
            key, *cells = (cell.strip().replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1])
            found[key.strip("`")] = dict(zip(("type", "default", "meaning", "example"), cells, strict=True))
    return found


def value_of(cell, field):
    """What the TOML in a cell gives when it is this key's value in pipeline.toml."""
    data = tomllib.loads(f"value = {cell.strip('`')}", parse_float=Decimal)
    return decode(data, msgspec.defstruct("OneKey", [("value", field.type)])).value


def default_of(field):
    return field.default_factory() if field.default is msgspec.NODEFAULT else field.default


def type_words(node):
    if node.get("title") == "size":
        return {"size"}
    if node.get("title") == "version":  # A bare number is accepted, but 3.10 must be quoted.
        return {"string"}
    if "anyOf" in node:
        return set().union(*map(type_words, node["anyOf"]))
    kinds = node.get("type", "object" if "$ref" in node else "string")
    return {TYPE_WORDS[kind] for kind in ([kinds] if isinstance(kinds, str) else kinds) if kind != "null"}


def test_every_table_of_the_schema_has_a_section_and_every_table_of_keys_is_checked():
    assert set(SECTIONS) == set(DEFINITIONS) - {"Config"}
    tables = sum(page.read_text().count("\n| key |") for page in REPOSITORY.glob("docs/**/*.md"))
    assert tables == len({each for sections in SECTIONS.values() for each in sections})


def test_every_top_level_table_and_kind_of_step_is_listed():
    headings = re.findall(r"^## `\[([a-z-]+)", (REFERENCE / "configuration.md").read_text(), re.MULTILINE)
    assert {*headings, "steps"} == set(fields(Config.__name__))
    kinds = {kind for table in DEFINITIONS.values() for kind in table["properties"].get("kind", {}).get("enum", ())}
    assert set(re.findall(r'`"(\w+)"`', section(REFERENCE / "steps.md", "Steps"))) == kinds


@each_table
def test_the_documented_keys_are_those_of_the_schema(table):
    assert set(documented(table)) == set(DEFINITIONS[table]["properties"]) - {"kind"}


@each_table
def test_the_documented_types_are_those_of_the_schema(table):
    properties = {key: node for key, node in DEFINITIONS[table]["properties"].items() if key != "kind"}
    written = {key: set(row["type"].split(" or ")) for key, row in documented(table).items()}
    assert written == {key: type_words(node) for key, node in properties.items()}


@each_table
def test_the_documented_defaults_are_those_of_the_schema(table):
    """A default is written as TOML. Only a key that is unset by default has words in its place."""
    rows, written, real = documented(table), {}, {}
    for key, field in fields(table).items():
        cell = rows[key]["default"]
        assert cell, key
        if re.fullmatch("`[^`]+`", cell):
            written[key] = value_of(cell, field)
        else:
            written[key] = msgspec.NODEFAULT if cell == "required" else None
        real[key] = msgspec.NODEFAULT if field.required else default_of(field)
    assert written == real


@each_table
def test_every_key_has_a_meaning_and_a_valid_example_that_is_not_its_default(table):
    rows = documented(table)
    for key, field in fields(table).items():
        assert rows[key]["meaning"].endswith("."), key
        if (table, key) in FIXED:
            continue
        example = value_of(rows[key]["example"], field)
        assert field.required or example != default_of(field), key
