"""Implements `from-image`: links chosen Python packages of the image into an isolated virtual environment."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from .pins import canonical


def link(site: Path, names: Iterable[str], extras: Iterable[str] = ()) -> None:
    """Link these packages into `site`, and every package of the image that they or those in `site` depend on."""
    present = {canonical(found.metadata["Name"]): found for found in metadata.distributions(path=[str(site)])}
    image = {canonical(found.metadata["Name"] or ""): found for found in reversed(list(metadata.distributions()))}
    for name in (name for name in names if canonical(name) not in image):
        sys.exit(f"error: `from-image` names {name}, which the image does not have. Add it to `pip` under [image].")
    wanted = [(name, extra) for name in present for extra in ("", *extras)] + [(canonical(name), "") for name in names]
    for name in with_requirements(wanted, {**image, **present}) - present.keys():
        for top in {file.parts[0] for file in image[name].files or ()} - {"..", "__pycache__"}:
            _merge(Path(str(image[name].locate_file(top))), site / top)


def with_requirements(wanted: list[tuple[str, str]], known: dict[str, metadata.Distribution]) -> set[str]:
    # The standard library cannot evaluate a marker. pip, which this code needs anyway, carries `packaging`.
    parse = importlib.import_module("pip._vendor.packaging.requirements").Requirement
    pending, seen = list(wanted), set()
    while pending:
        name, extra = item = pending.pop()
        if item not in seen and name in known:
            seen.add(item)
            for needed in map(parse, known[name].requires or ()):
                if needed.marker is None or needed.marker.evaluate({"extra": extra}):
                    pending += [(canonical(needed.name), each) for each in ("", *needed.extras)]
    return {name for name, _ in seen}


def _merge(source: Path, target: Path) -> None:
    """Link `source`, or its children if `target` is a folder already: NVIDIA's packages, for one, share a folder."""
    if not target.exists():
        if source.exists():
            target.symlink_to(source)
    elif target.is_dir() and not target.is_symlink():
        for child in source.iterdir():
            _merge(child, target / child.name)
