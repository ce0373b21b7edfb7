"""The version and commit that `pipeline --version` prints."""

import json
from contextlib import suppress
from importlib import metadata

from pipeline.common.errors import MachineError
from pipeline.common.locations import PACKAGE
from pipeline.sources.git import git


def describe() -> str:
    """Such as "1.2.0 (commit 0123abcd4567)". A wheel from an index knows no commit."""
    try:
        installed = metadata.distribution("nox-pipeline")
    except metadata.PackageNotFoundError:
        version, origin = "(not installed)", {}
    else:
        version, origin = installed.version, json.loads(installed.read_text("direct_url.json") or "{}")
    commit = origin.get("vcs_info", {}).get("commit_id")
    with suppress(MachineError):  # Without --git-dir, git could find the project that contains our virtualenv.
        commit = git(PACKAGE.parent, "--git-dir=.git", "rev-parse", "--verify", "HEAD")
    return f"{version} (commit {commit[:12]})" if commit else version
