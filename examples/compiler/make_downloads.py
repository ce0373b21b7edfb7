"""Packs each folder of model-files/ as .downloads/NAME.tar, with the same bytes on every machine."""

import io
import os
import tarfile
from pathlib import Path

HERE = Path(__file__).absolute().parent


def pack(folder: Path, archive: Path) -> None:
    partial = archive.with_suffix(f".{os.getpid()}")
    with tarfile.open(partial, "w", format=tarfile.USTAR_FORMAT) as tar:
        for file in sorted(folder.iterdir()):
            member = tarfile.TarInfo(file.name)
            member.size = len(content := file.read_bytes())
            tar.addfile(member, io.BytesIO(content))
    partial.replace(archive)


if __name__ == "__main__":
    (HERE / ".downloads").mkdir(exist_ok=True)
    for model in (HERE / "model-files").iterdir():
        pack(model, HERE / f".downloads/{model.name}.tar")
