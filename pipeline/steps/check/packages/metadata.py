"""What wheels and conda packages say about themselves."""

import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

from pipeline.common.errors import ConfigError
from pipeline.steps.check.packages.model import Metadata, Package

CONDA_INDEX = "info/index.json"
_DIST_INFO = re.compile(r"[^/]+\.dist-info/(METADATA|WHEEL)")
_CONDA_MACHINES = {"64": "x86_64", "32": "i686"}


class _CondaIndex(msgspec.Struct):
    name: str
    subdir: str = "noarch"
    depends: list[str] = []


def is_metadata(name: str) -> bool:
    return name == CONDA_INDEX or bool(_DIST_INFO.fullmatch(name))


def read(package: Package) -> Metadata:
    if CONDA_INDEX in package.members:
        return _conda(package)
    names = sorted(name for name in package.members if _DIST_INFO.fullmatch(name))
    if len(names) == 2 and len({name.partition("/")[0] for name in names}) == 1:
        return _wheel(package.text(names[0]), package.text(names[1]), package.path)
    if package.kind == "wheel":
        raise ConfigError(f"{package.path.name} is not a wheel: it needs one .dist-info folder with METADATA and WHEEL")
    if package.kind == "folder" and (owner := installed_by(package.root)):
        texts = [(owner / name).read_text("utf-8", "replace") for name in ("METADATA", "WHEEL")]
        return _wheel(texts[0], texts[1], owner)
    return Metadata()


def installed_by(folder: Path) -> Path | None:
    """The .dist-info folder, beside this one, whose distribution put it there."""
    for record in sorted(folder.parent.glob("*.dist-info/RECORD")):
        is_whole = (record.parent / "METADATA").is_file() and (record.parent / "WHEEL").is_file()
        if is_whole and f"\n{folder.name}/" in "\n" + record.read_text("utf-8", "replace"):
            return record.parent
    return None


def conda_environment(folder: Path) -> Path | None:
    return next((parent for parent in folder.parents if (parent / "conda-meta").is_dir()), None)


def _wheel(metadata: str, wheel: str, path: Path) -> Metadata:
    from packaging.metadata import parse_email
    from packaging.tags import parse_tag
    from packaging.utils import canonicalize_name, parse_wheel_filename

    fields, _ = parse_email(metadata)
    try:
        if path.suffix == ".whl" and path.name.count("-") >= 4:  # Installers go by the name.
            tags = set(parse_wheel_filename(path.name)[3])
        else:
            tags = {tag for text in parse_email(wheel)[1].get("tag", []) for tag in parse_tag(text.strip())}
        requires = _requirements(fields.get("requires_dist", []))
    except ValueError as error:
        raise ConfigError(f"{path.name} has a wrong name or wrong metadata: {error}") from None
    exact = [tag.interpreter if tag.abi == "none" else tag.abi for tag in tags]
    pythons = sorted({found[1] for text in exact if (found := re.fullmatch(r"cp(\d\d+t?)[dmu]*", text))})
    stable = [tag.interpreter[2:] for tag in tags if tag.abi == "abi3" and re.fullmatch(r"cp\d\d+", tag.interpreter)]
    return Metadata(
        name=canonicalize_name(fields.get("name", "").strip()),
        platforms=tuple(sorted({tag.platform for tag in tags})),
        pythons=tuple(pythons),
        any_python=not pythons and (bool(stable) or any(tag.interpreter.startswith("py") for tag in tags)),
        minimum_python=min(stable, key=int, default=None),
        requires=requires,
        requires_dist=tuple(fields.get("requires_dist", [])),
    )


def _requirements(lines: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Without those of extras, which a plain installation does not bring."""
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    requires: dict[str, tuple[str, ...]] = {}
    for requirement in map(Requirement, lines):
        if not re.search(r"\bextra\b", str(requirement.marker)):
            name = canonicalize_name(requirement.name)
            requires[name] = (*requires.get(name, ()), *sorted(requirement.extras))
    return requires


def _conda(package: Package) -> Metadata:
    from packaging.utils import canonicalize_name

    try:
        index = msgspec.json.decode(package.text(CONDA_INDEX), type=_CondaIndex)
    except msgspec.DecodeError as error:
        raise ConfigError(f"{package.path.name} has a corrupt {CONDA_INDEX}: {error}") from None
    system, _, machine = index.subdir.partition("-")
    platform = f"{'macosx' if system == 'osx' else system}_{_CONDA_MACHINES.get(machine, machine)}"
    return Metadata(
        name=canonicalize_name(index.name),
        platforms=(platform if machine else "any",),
        pythons=tuple(found[1] for line in index.depends if (found := re.match(r"python_abi .*_cp(\d\d+t?)", line))),
        requires={canonicalize_name(re.split(r"[\s<>=!]", line)[0]): () for line in index.depends},
        conda=True,
    )
