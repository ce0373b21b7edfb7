"""Other people's projects, from the package index."""

import html
import io
import re
import shutil
import tarfile
import tempfile
from pathlib import Path
from urllib.parse import urljoin

import requests
from pip._internal.models.index import PyPI

from pipeline.common.network import host_network


def unpack_sdist(name, version, root):
    """Make `root` the project's folder. `pip download` would run the project's build backend on the host."""
    index = host_network().index.get("PIP_INDEX_URL", PyPI.simple_url).rstrip("/")
    page = requests.get(f"{index}/{name}/", headers={"Accept": "text/html"}, timeout=60)
    page.raise_for_status()
    link = re.search(rf'href="([^"]*-{re.escape(version)}\.tar\.gz[^"]*)"', page.text)
    assert link, f"the index has no sdist of {name} {version}"
    download = requests.get(urljoin(page.url, html.unescape(link[1])), timeout=60)
    download.raise_for_status()
    shutil.rmtree(root, ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
        with tarfile.open(fileobj=io.BytesIO(download.content)) as sdist:
            sdist.extractall(scratch, filter="data")
        next(Path(scratch).iterdir()).rename(root)
