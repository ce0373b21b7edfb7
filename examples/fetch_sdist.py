"""Unpacks a project's source release from the package index: `python fetch_sdist.py NAME VERSION FOLDER`.

`pip download` would run the project's setup.py, which for a PyTorch extension needs torch. This runs none of the
project's code. It asks the index that pip is configured to use, and needs nox-pipeline installed.
"""

import argparse
import html
import io
import re
import sys
import tarfile
import tempfile
from pathlib import Path
from urllib.parse import urljoin

import requests
from packaging.utils import canonicalize_name
from pip._internal.models.index import PyPI

from pipeline.common.masking import mask_urls
from pipeline.common.network import host_network


def fetch_sdist(name: str, version: str, folder: Path) -> None:
    """Make `folder`, which must not exist yet, the project's top folder."""
    if folder.exists():
        raise FileExistsError(f"{folder} exists already")
    index = host_network().index.get("PIP_INDEX_URL", PyPI.simple_url).rstrip("/")
    page = requests.get(f"{index}/{canonicalize_name(name)}/", headers={"Accept": "text/html"}, timeout=60)
    page.raise_for_status()
    link = re.search(rf'href="([^"]*-{re.escape(version)}\.tar\.gz[^"]*)"', page.text)
    if not link:
        raise FileNotFoundError(f"the index has no sdist of {name} {version}")
    download = requests.get(urljoin(page.url, html.unescape(link[1])), timeout=60)
    download.raise_for_status()
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        with tarfile.open(fileobj=io.BytesIO(download.content)) as sdist:
            sdist.extractall(scratch, filter="data")
        next(Path(scratch).iterdir()).rename(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("version")
    parser.add_argument("folder", type=Path)
    try:
        fetch_sdist(**vars(parser.parse_args()))
    except OSError as error:
        sys.exit(mask_urls(str(error)))
