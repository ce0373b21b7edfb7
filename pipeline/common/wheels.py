"""Reading a wheel's METADATA and RECORD. It is slow to import, so import it where it is used."""

import base64
import csv
import hashlib
import re
import zipfile
import zlib
from pathlib import Path


def wheel_metadata(file: Path | str) -> bytes:
    """Raises ValueError for a file that is no wheel."""
    try:
        with zipfile.ZipFile(file) as wheel:
            names = [name for name in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
            if len(names) != 1:
                raise ValueError(f"it has {len(names)} METADATA files")
            with wheel.open(names[0]) as metadata:
                return metadata.read(1 << 22)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(str(error)) from None


def require_true_record(file: Path | str) -> None:
    """Raises ValueError if RECORD gives a hash that the wheel's file does not have. pip does not look."""
    try:
        with zipfile.ZipFile(file) as wheel:
            names = set(wheel.namelist())
            records = (wheel.read(name).decode() for name in names if re.fullmatch(r"[^/]+\.dist-info/RECORD", name))
            rows = csv.reader(line for record in records for line in record.splitlines())
            for name, stated in (row[:2] for row in rows if len(row) > 1 and row[1]):
                if name not in names:
                    raise ValueError(f"its RECORD lists {name}, which it lacks")
                algorithm, _, expected = stated.partition("=")
                digest = hashlib.new(algorithm)
                with wheel.open(name) as member:
                    while chunk := member.read(1 << 20):
                        digest.update(chunk)
                if base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=") != expected.rstrip("="):
                    raise ValueError(f"{name} does not have the hash that its RECORD gives")
    except (zipfile.BadZipFile, zlib.error, csv.Error) as error:
        raise ValueError(str(error)) from None
