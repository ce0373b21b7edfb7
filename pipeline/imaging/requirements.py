"""Reads requirements files, and works out where pip looks for packages."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pipeline.common.errors import ConfigError
from pipeline.common.network import HostNetwork
from pipeline.model.plan import Recipe
from pipeline.storage.files import read_text

CONSTRAINT = "#constraint "
"""Marks a line that came from a `-c` file, until the set is written."""

_HASH = "--hash="
_LARGE = re.compile(r"(torch|triton|tensorflow(-cpu)?|jaxlib|nvidia-[\w-]+)(\[.*\])? *==", re.IGNORECASE)


class LargePackages(NamedTuple):
    lines: list[str]
    has_torch: bool
    has_hashes: bool


def read_requirements(
    file: Path, opened: list[Path] | None = None, included_by: tuple[Path, ...] = ()
) -> Iterator[str]:
    """The file's lines, with `-r` and `-c` files expanded. Comments are dropped, so editing one rebuilds nothing.

    Each file that is read is added to `opened`.
    """
    if file.resolve() in included_by:
        raise ConfigError(f"{file} includes itself")
    if opened is not None:
        opened.append(file)
    for raw in read_text(file).replace("\\\n", " ").splitlines():
        line = " ".join(re.sub(r"(^|\s)#.*", "", raw).split())
        include = re.fullmatch(r"(-r|-c|--requirement|--constraint)[ =]?(.+)", line)
        if include and "://" not in include[2]:
            mark = CONSTRAINT if include[1] in ("-c", "--constraint") else ""
            included = read_requirements(file.parent / include[2], opened, (*included_by, file.resolve()))
            yield from (mark + found for found in included)
        elif line:
            yield line


def set_files(lines: list[str]) -> dict[str, str]:
    """The files of one requirement set, by name."""
    constraints = [line.replace(CONSTRAINT, "") for line in lines if line.startswith(CONSTRAINT)]
    requirements = [line for line in lines if not line.startswith(CONSTRAINT)]
    if not constraints:
        return {"requirements.txt": "".join(f"{line}\n" for line in requirements)}
    return set_files([*requirements, "-c constraints.txt"]) | {"constraints.txt": "\n".join(constraints) + "\n"}


def with_pins(lines: Sequence[str], pins: Sequence[str] | None) -> list[str]:
    """The pins in place of the requirements. Options such as an index URL stay."""
    if pins is None or not lines:
        return list(lines)
    if not all(_HASH in line for line in pins):  # pip takes hashes for all requirements or for none.
        pins = [line.partition(f" {_HASH}")[0] for line in pins]
    return [*(line for line in lines if line.startswith("-") and not line.startswith(("-c ", "-e"))), *pins]


def large_packages(lines: Sequence[str]) -> LargePackages:
    """Only those with an exact version: with a range, the other requirements could make pip install a second one."""
    large = sorted(filter(_LARGE.match, lines))
    options = [line for line in lines if re.match(rf"{CONSTRAINT}|-(?!e|r|-editable|-requirement)", line)]
    has_torch = any(re.match(r"torch\W", line, re.IGNORECASE) for line in large)
    return LargePackages([*options, *large] if large else [], has_torch, any(_HASH in line for line in lines))


def pip_variables(network: HostNetwork, recipe: Recipe, links: list[str]) -> dict[str, str]:
    """pip's variables, the project's overriding the host's. `links` are the URLs at which pip finds local folders."""
    links = [*links, *recipe.find_links, *network.link_urls]
    extra = " ".join([*recipe.extra_index_urls, *network.index.get("PIP_EXTRA_INDEX_URL", "").split()])
    variables = {"PIP_INDEX_URL": recipe.index_url, "PIP_EXTRA_INDEX_URL": extra, "PIP_FIND_LINKS": " ".join(links)}
    return network.index | {name: value for name, value in variables.items() if value}
