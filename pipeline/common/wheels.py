"""Reading a wheel's METADATA. It is slow to import, so import it where it is used."""

import re
import zipfile
import zlib
from pathlib import Path

from packaging.metadata import RawMetadata, parse_email


def wheel_metadata(file: Path | str) -> RawMetadata:
    """Raises ValueError for a file that is no wheel."""
    try:
        with zipfile.ZipFile(file) as wheel:
            names = [name for name in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
            if len(names) != 1:
                raise ValueError(f"it has {len(names)} METADATA files")
            with wheel.open(names[0]) as metadata:
                return parse_email(metadata.read(1 << 22))[0]
    except (zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(str(error)) from None
