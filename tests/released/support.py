"""Where the fixtures are, and how today's files are held against them."""

import json
from pathlib import Path

import pytest

FIRST, SECOND = RELEASES = (Path(__file__).parent / "dc08c5e", Path(__file__).parent / "7664d89")

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def read(path):
    return json.loads(path.read_text())


def lost(old, new, varying=(), path=""):
    """Each field of `old` that `new` lacks or has another value for. `new` may have more fields.

    The fields named in `varying` must be there, with any value of the same type.
    """
    if isinstance(old, dict) and isinstance(new, dict):
        found = [f"{path}/{key} is missing" for key in old if key not in new]
        for key in (key for key in old if key in new):
            if key not in varying or type(old[key]) is not type(new[key]):
                found += lost(old[key], new[key], varying, f"{path}/{key}")
        return found
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [each for at, item in enumerate(old) for each in lost(item, new[at], varying, f"{path}/{at}")]
    return [] if old == new else [f"{path} was {old!r} and is {new!r}"]
