"""Unpacks a wheel, changes its metadata, and packs it so that the same files always give the same bytes."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import os
import re
import shutil
import time
import zipfile
from pathlib import Path

_FIRST_ZIP_DATE = 315532800


def unpack(wheel: Path, folder: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            path = archive.extract(member, folder)
            os.chmod(path, 0o755 if member.is_dir() or member.external_attr >> 16 & 0o100 else 0o644)


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def dist_info(folder: Path) -> Path:
    (found,) = folder.glob("*.dist-info")
    return found


def add_local_version(folder: Path, name: str, label: str) -> str:
    """Returns the wheel's new file name. A label that the version has already, such as a commit, stays in front."""
    package, version, tags = name.split("-", 2)
    normalised = ".".join(str(int(part)) if part.isdigit() else part for part in re.split("[-_.]", label.lower()))
    version += f"{'.' if '+' in version else '+'}{normalised}"
    metadata = dist_info(folder) / "METADATA"
    line = f"Version: {version}".encode()
    metadata.write_bytes(re.sub(rb"(?im)^Version:[^\r\n]*", line, metadata.read_bytes(), count=1))
    stem = metadata.parent.stem
    for old in (folder / f"{stem}.dist-info", folder / f"{stem}.data"):
        if old.exists():
            old.rename(folder / f"{package}-{version}{old.suffix}")
    return f"{package}-{version}-{tags}"


def add_requirement(folder: Path, requirement: str) -> None:
    """An installer obeys all lines for one package, so the project's own can stay."""
    metadata = dist_info(folder) / "METADATA"
    line = f"Requires-Dist: {requirement}\n".encode()
    metadata.write_bytes(re.sub(rb"(?im)^Version:.*\n", lambda found: found[0] + line, metadata.read_bytes(), count=1))


def pack(folder: Path, wheel: Path, *, compress: bool = True) -> None:
    """Writes a new RECORD too. The .dist-info folder comes last, as the format recommends."""
    record = dist_info(folder) / "RECORD"
    paths = sorted((path for path in files_in(folder) if path != record), key=lambda p: record.parent in p.parents)
    rows = io.StringIO()
    csv.writer(rows, lineterminator="\n").writerows(
        [
            *((path.relative_to(folder), _hash(path), path.stat().st_size) for path in paths),
            (record.relative_to(folder), "", ""),
        ]
    )
    record.write_bytes(rows.getvalue().encode())
    date = time.gmtime(max(int(os.environ.get("SOURCE_DATE_EPOCH") or 0), _FIRST_ZIP_DATE))[:6]
    with zipfile.ZipFile(wheel, "w") as archive:
        for path in (*paths, record):
            member, status = zipfile.ZipInfo(str(path.relative_to(folder)), date), path.stat()
            member.external_attr = (0o100755 if status.st_mode & 0o100 else 0o100644) << 16
            member.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
            member.file_size = status.st_size  # It decides whether the member needs Zip64.
            with path.open("rb") as source, archive.open(member, "w") as target:
                shutil.copyfileobj(source, target, 1 << 20)


def _hash(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for chunk in iter(lambda: file.read(1 << 20), b""):
            digest.update(chunk)
    return "sha256=" + base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
