"""The version and commit that `pipeline --version` prints."""

import json
from contextlib import suppress
from importlib import metadata

from pipeline.common.errors import MachineError
from pipeline.common.locations import PACKAGE


def describe() -> str:
    """Such as "1.2.0 (commit 0123abcd4567)". A wheel from an index knows no commit."""
    try:
        installed = metadata.distribution("nox-pipeline")
    except metadata.PackageNotFoundError:
        version, origin = "(not installed)", {}
    else:
        version, origin = installed.version, json.loads(installed.read_text("direct_url.json") or "{}")
    commit = origin.get("vcs_info", {}).get("commit_id")
    with suppress(MachineError):  # The import raises it where there is no git.
        from pipeline.sources.host_git import HostGit

        # Without GIT_DIR, git could find the project that contains our virtualenv.
        commit = HostGit(PACKAGE.parent, {"GIT_DIR": ".git"}).rev_parse("HEAD", verify=True)
    return f"{version} (commit {commit[:12]})" if commit else version
