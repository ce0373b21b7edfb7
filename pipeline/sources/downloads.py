"""The `downloads` of pipeline.toml: cached, checked against their SHA-256, and resumed if interrupted."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlparse

from pipeline.common.errors import ConfigError, TransientError
from pipeline.common.masking import mask_urls
from pipeline.common.network import is_remote, local_path
from pipeline.common.progress import ATTEMPTS, Progress
from pipeline.model.config.file import Download
from pipeline.model.trees import is_inside
from pipeline.storage.files import file_digest, remove
from pipeline.storage.folders import fingerprint
from pipeline.storage.locks import locked
from pipeline.storage.store import Store


def file_name(download: Download) -> str:
    name = os.path.basename(unquote(urlparse(download.url).path))
    return name if name.strip(".") else "download"


def fetch(download: Download, store: Store, progress: Progress) -> tuple[Path, bool]:
    """The verified file, or the folder that it unpacks to, and whether the cache had it."""
    digest = download.sha256.lower()
    folder = store.folder / "downloads" / digest
    file, unpacked = folder / "file", folder / "unpacked"
    result = unpacked if download.unpack else file
    fingerprint_file = result.with_suffix(".seal")
    with locked(store.lock_path(f"download-{digest}"), progress.cancelled):
        folder.mkdir(parents=True, exist_ok=True)
        folder.touch()  # Marks it as recently used, for pruning.
        with suppress(FileNotFoundError):
            if result.exists() and fingerprint_file.read_text() == fingerprint(result):
                return result, True
        if not file.exists() or file_digest(file) != digest:
            _obtain(download, file, progress)
        if download.unpack:
            with store.temporary() as partial:
                _unpack(file, partial, mask_urls(download.url))
                remove(unpacked)
                partial.rename(unpacked)
        store.write(fingerprint_file, fingerprint(result).encode())
        store.grew = True
    return result, False


def _obtain(download: Download, file: Path, progress: Progress) -> None:
    partial, url, wanted = file.with_suffix(".part"), mask_urls(download.url), download.sha256.lower()
    doubtful: list[str] = []

    def attempt() -> None:
        """Where the server gives no length, a broken connection looks like the end. Only the checksum can tell."""
        if not _transfer(download, partial, progress) and (found := file_digest(partial)) != wanted:
            doubtful.append(found)
            if doubtful.count(found) < ATTEMPTS:  # If every attempt gives the same, that is the server's file.
                raise TransientError(f"cannot download {url}: it was cut short, or its sha256 is not {wanted}")

    progress.log(f"downloading {download.url}")
    for resumed in dict.fromkeys([partial.exists(), False]):
        if is_remote(download.url):
            progress.retrying(attempt)
        elif local_path(download.url).is_file():
            shutil.copyfile(local_path(download.url), partial)
        else:
            raise ConfigError(f"{url} is neither an http(s) URL nor a file")
        if (found := file_digest(partial)) == wanted:
            partial.replace(file)
            return
        partial.unlink()
        doubtful.clear()
        if not resumed:
            raise ConfigError(f"{url} has sha256 {found}, but {download.sha256} is configured")


def _transfer(download: Download, partial: Path, progress: Progress) -> bool:
    """Fetch what `partial` lacks. Returns whether the server marked the end, so that the file is surely complete."""
    from pipeline.common import http

    have = partial.stat().st_size if partial.exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with (
        http.translating_errors(f"cannot download {download.url}"),
        http.get(download.url, headers=headers, stream=True, use_proxy=download.proxy) as response,
    ):
        if response.status_code == 416 and have:
            return True  # The file is already complete. The caller checks its checksum.
        response.raise_for_status()
        with partial.open("ab" if response.status_code == 206 else "wb") as target:
            for chunk in response.raw.stream(1 << 16, decode_content=False):
                progress.check()
                target.write(chunk)
        return response.raw.chunked or "Content-Length" in response.headers


def _unpack(archive: Path, folder: Path, url: str) -> None:
    import zipfile

    if sys.version_info >= (3, 14):
        import tarfile
    else:  # Before 3.11.4, tarfile has no `filter`.
        from backports.zstd import tarfile

    folder.mkdir()
    try:
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tar:
                tar.extractall(folder, filter="data")
        elif zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zip_:
                for member in zip_.infolist():
                    if not is_inside(member.filename):
                        raise ConfigError(f"cannot unpack {url}: {member.filename!r} is outside the destination")
                    extracted = zip_.extract(member, folder)
                    if member.external_attr >> 16 & 0o100:
                        os.chmod(extracted, 0o755)
        else:
            raise ConfigError(f"cannot unpack {url}: it is neither a tar nor a zip archive")
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise ConfigError(f"cannot unpack {url}: {error}") from None
