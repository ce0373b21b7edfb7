"""Gives a repaired wheel the licence of each library that was copied into it, from wherever that library came."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pipeline.agent.compile_description import code_digest
else:
    from nox_pipeline_core.compile_description import code_digest

_LICENSE_FILE = re.compile(r"(?i)(^|/)(licen[cs]es/|(un)?licen[cs]e|copying|copyright|notice|eula)")
_COMMON_LICENSES = Path("/usr/share/common-licenses")


class Terms(NamedTuple):
    origin: str
    files: Sequence[Path]


def add(bundled: Iterable[Path], originals: Iterable[Path], sources: Mapping[str, list[str]], info: Path) -> None:
    """`originals` are the libraries that the loader found, and `sources` what each was compiled from, by its code."""
    # auditwheel puts this hash into a library's name.
    by_hash = {hashlib.sha256(path.read_bytes()).hexdigest()[:8]: path for path in originals}
    for library in bundled:
        stem = library.name.partition(".")[0]
        if (original := by_hash.get(stem[-8:])) and (terms := _terms(original, sources)):
            texts = [f"{library.name} is {terms.origin}.\n".encode(), *(path.read_bytes() for path in terms.files)]
            (file := info / "licenses" / "bundled" / f"{stem}.txt").parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(b"\n".join(dict.fromkeys(texts)))


def _terms(library: Path, sources: Mapping[str, list[str]]) -> Terms | None:
    if compiled := sources.get(code_digest(library.read_bytes())):
        root, project = (Path(os.environ[name]).resolve() for name in ("PIPELINE_ROOT", "PIPELINE_SRC"))
        files = [root / path for path in compiled]
        if found := _existing(each for file in files if file.exists() for each in _nearest(file, root, project)):
            return Terms("built from sources with these terms", found)
        if all(project in file.parents and file.exists() for file in files):
            return Terms("built from this project's own sources", [])
    found_terms = (find(library) for find in (_of_debian, _of_rpm, _of_conda, _of_pip, _of_its_folder))
    return next((terms for terms in found_terms if terms and terms.files), None)


def _nearest(file: Path, root: Path, project: Path) -> list[Path]:
    """The licence files in the closest folder above a file that has any, unless those are the project's own."""
    folders = (
        folder for folder in file.parents if root in folder.parents and folder not in (project, *project.parents)
    )
    return next(filter(None, map(_licenses_in, folders)), [])


def _licenses_in(folder: Path) -> list[Path]:
    found = [*folder.glob("*"), *folder.glob("[Ll][Ii][Cc][Ee][Nn][CcSs][Ee][Ss]/*")]
    return _existing(path for path in found if _LICENSE_FILE.match(str(path.relative_to(folder))))


def _of_debian(library: Path) -> Terms | None:
    """dpkg knows a file of /usr/lib under /lib, if its package says so."""
    for path in (str(library), re.sub("^/usr", "", str(library))):
        if owner := _ask("dpkg-query", "--search", path).partition(":")[0]:
            files = _existing([Path("/usr/share/doc", owner, "copyright")])
            text = "".join(file.read_text("utf-8", "replace") for file in files)
            referred = re.findall(rf"{_COMMON_LICENSES}/([\w.+-]*\w)", text)
            return Terms(
                f"from the package {owner}", [*files, *_existing(_COMMON_LICENSES / each for each in referred)]
            )
    return None


def _of_rpm(library: Path) -> Terms | None:
    if not (owner := _ask("rpm", "--query", "--file", "--queryformat=%{NAME}", str(library))):
        return None
    listed = _ask("rpm", "--query", "--file", "--list", str(library)).splitlines()
    return Terms(f"from the package {owner}", _existing(map(Path, filter(_LICENSE_FILE.search, listed))))


def _of_conda(library: Path) -> Terms | None:
    """A package's own texts are in conda's cache, which an image seldom has. Its record names the licence."""
    for prefix in library.parents:
        for record in (json.loads(file.read_bytes()) for file in sorted(prefix.glob("conda-meta/*.json"))):
            if str(library.relative_to(prefix)) in (files := record.get("files", [])):
                stated = record.get("license", "")
                found = [
                    *(prefix / path for path in files if _LICENSE_FILE.search(path)),
                    *Path(record.get("extracted_package_dir") or prefix, "info", "licenses").rglob("*"),
                    *(_COMMON_LICENSES / name for name in re.findall(r"L?GPL-(?:2\.1|\d)|Apache-2\.0", stated)),
                ]
                return Terms(f"from the conda package {record['name']}, under {stated}", _existing(found))
    return None


def _of_pip(library: Path) -> Terms | None:
    for found in metadata.distributions():
        files = found.files or []
        if any(file.name == library.name and Path(file.locate()).resolve() == library for file in files):
            texts = (
                Path(file.locate()) for file in files if ".dist-info/" in str(file) and _LICENSE_FILE.search(str(file))
            )
            return Terms(f"from the Python package {found.metadata['Name']}", _existing(texts))
    return None


def _of_its_folder(library: Path) -> Terms | None:
    """A step's results, a download or an SDK, with the library at its top or in lib/. No shared prefix counts."""
    prefix = library.parent.parent if library.parent.name in ("lib", "lib64") else library.parent
    if prefix.parent.name == "targets":  # The layout of CUDA's toolkit.
        prefix = prefix.parent.parent
    if str(prefix) in ("/", "/usr", "/usr/local", os.path.realpath(os.environ["PIPELINE_SRC"])):
        return None
    installed = (
        path
        for folder in ("licenses", "doc")
        for each in prefix.glob(f"share/{folder}/*")
        for path in _licenses_in(each)
    )
    return Terms("from a folder with these terms", [*_licenses_in(prefix), *_existing(installed)])


def _existing(paths: Iterable[Path]) -> list[Path]:
    return sorted({path for path in paths if path.is_file() and path.suffix not in (".py", ".c", ".cpp", ".h")})


def _ask(*command: str) -> str:
    """Nothing if the image lacks the program, or that fails."""
    done = subprocess.run(command, capture_output=True, text=True) if shutil.which(command[0]) else None
    return done.stdout if done and done.returncode == 0 else ""


def loaded_by(binaries: Iterable[Path], search_path: Sequence[str]) -> Iterator[Path]:
    env = {**os.environ, "LD_LIBRARY_PATH": ":".join(search_path)}
    for binary in binaries:
        listing = subprocess.run(["ldd", binary], env=env, capture_output=True, text=True).stdout
        yield from (Path(path).resolve() for path in re.findall(r"=> (/.*) \(0x", listing))
