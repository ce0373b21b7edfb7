"""Which nox-pipeline this is."""

import json
import subprocess
from contextlib import suppress
from importlib import metadata

from pipeline.common.locations import PACKAGE


def describe() -> str:
    """Such as "1.2.0 (commit 0123abcd4567)". A wheel from an index knows no commit."""
    try:
        installed = metadata.distribution("nox-pipeline")
    except metadata.PackageNotFoundError:
        version, origin = "(not installed)", {}
    else:
        version, origin = installed.version, json.loads(installed.read_text("direct_url.json") or "{}")
    commit = _checked_out() or origin.get("vcs_info", {}).get("commit_id")
    return f"{version} (commit {commit[:12]})" if commit else version


def _checked_out() -> str | None:
    """Only our own checkout counts, not that of a project whose virtual environment holds us."""
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", f"--git-dir={PACKAGE.parent / '.git'}", "rev-parse", "--verify", "HEAD"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    return None
