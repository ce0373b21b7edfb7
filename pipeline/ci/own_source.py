"""Where this copy of nox-pipeline was installed from, so that the workflow can install the same one."""

import json
import re
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pipeline.common.locations import PACKAGE
from pipeline.common.network import local_path
from pipeline.sources.host_git import HostGit

_NAME = "nox-pipeline"


def requirement(repository: Path) -> str:
    """A pip requirement. It has a `file:` URL if this copy came from a place that only this machine has."""
    try:
        installed = metadata.distribution(_NAME)
    except metadata.PackageNotFoundError:
        return from_origin({"url": PACKAGE.parent.as_uri()}, repository)
    origin = installed.read_text("direct_url.json")
    return from_origin(json.loads(origin), repository) if origin else f"{_NAME}=={installed.version}"


def is_local(requirement: str) -> bool:
    return bool(re.match(r"(\w+\+)?file:", requirement))


def from_origin(origin: dict[str, Any], repository: Path) -> str:
    """`origin` is the content of direct_url.json (PEP 610), which pip and uv write unless they used an index."""
    url, folder = _public(origin["url"]), f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    if vcs := origin.get("vcs_info"):
        return f"{vcs['vcs']}+{url}@{vcs['commit_id']}{folder}"
    if not url.startswith("file:"):
        return url + folder
    path = Path(local_path(url)).resolve()
    is_tracked = HostGit(repository).ls_files("--", f":(literal){path}", with_exceptions=False)
    if is_tracked and path.is_relative_to(repository):
        return f"./{path.relative_to(repository)}"
    # Without --git-dir, git could find a repository that merely contains the folder.
    git = HostGit(path, {"GIT_DIR": ".git"})
    remote = git.config("remote.origin.url", with_exceptions=False)
    commit = git.rev_parse("HEAD", verify=True, with_exceptions=False)
    remote = re.sub(r"^([^/:]+):(?!//)", r"ssh://\1/", remote)  # pip does not take git's `user@host:path`.
    return f"git+{_public(remote)}@{commit}" if commit and "://" in remote else url


def _public(url: str) -> str:
    """Without a password or token. The user of an ssh URL is neither."""
    parts = urlsplit(url)
    user = f"{parts.username}@" if parts.scheme == "ssh" and parts.username else ""
    return url.replace(parts.netloc, user + parts.netloc.rpartition("@")[2], 1)
