"""The `coverage` folder of a step's results or of a report: LCOV, HTML, and the sources that the HTML shows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec

from pipeline.common.errors import ConfigError
from pipeline.model.trees import digest_of
from pipeline.steps.testing.coverage.lcov import Coverage, percent
from pipeline.storage.files import open_inside

NAME = "coverage"
_TRACEFILE = "lcov.info"
_SOURCES = "sources.json"


class _Sources(msgspec.Struct, kw_only=True):
    version: Literal[1] = 1
    files: dict[str, str]


def exists(folder: Path) -> bool:
    return (folder / _SOURCES).is_file()


def merge_from(folder: Path, coverage: Coverage, sources: dict[str, str]) -> None:
    try:
        with open_inside(folder, folder / _TRACEFILE) as tracefile, open_inside(folder, folder / _SOURCES) as texts:
            coverage.read(line.decode() for line in tracefile)
            sources.update(msgspec.json.decode(texts.read(), type=_Sources).files)
    except (OSError, ValueError) as error:
        raise ConfigError(f"{folder} does not hold readable coverage: {error}") from None


def write(folder: Path, coverage: Coverage, sources: Mapping[str, str]) -> None:
    import jinja2

    (folder / "html").mkdir(parents=True, exist_ok=True)
    (folder / _TRACEFILE).write_bytes(coverage.tracefile().encode())
    (folder / _SOURCES).write_bytes(msgspec.json.encode(_Sources(files=dict(sources)), order="deterministic"))
    jinja = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined)
    template = jinja.from_string(Path(__file__).with_name("page.html.j2").read_text("utf-8"), {"percent": percent})
    pages = {path: f"{digest_of(path)[:16]}.html" for path in coverage.files if path in sources}
    for path, page in pages.items():
        file = coverage.files[path]
        partial = {line for (line, _), taken in file.branches.items() if not taken}
        lines = sources[path].removesuffix("\n").split("\n")
        template.stream(path=path, file=file, lines=lines, partial=partial).dump(str(folder / "html" / page))
    template.stream(path=None, coverage=coverage, pages=pages).dump(str(folder / "html" / "index.html"))
