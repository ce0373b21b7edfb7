"""Asking a server whether it gives a repository or a file to someone who has no credentials."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from pipeline.common import http
from pipeline.common.errors import PipelineError
from pipeline.common.network import CA_VARIABLES, PROXIES, is_remote
from pipeline.common.progress import stall_seconds
from pipeline.model.config.file import Download
from pipeline.sources.git import git, split_nul, try_git


def serves_repository(url: str, clone: Path) -> bool:
    """`clone` has the git settings that may rewrite the URL. A path, or a server that wants a key, proves nothing."""
    rewritten = try_git(clone, "ls-remote", "--get-url", "--", url) or ""
    if not re.fullmatch(r"(https?|git)://[^@?#]+", rewritten):
        return False
    with tempfile.TemporaryDirectory() as home:
        # Not our usual git, which inherits the environment: logins come from too many variables and files to unset.
        env = {name: os.environ[name] for name in ("PATH", *PROXIES, *CA_VARIABLES) if name in os.environ}
        env |= {"HOME": home, "GIT_DIR": home, "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0"}
        command = ["git", "ls-remote", "--exit-code", "--", rewritten]
        try:
            subprocess.run(
                command, cwd=home, env=env, input=b"", capture_output=True, timeout=stall_seconds(), check=True
            )
        except subprocess.SubprocessError:
            return False
    return True


def submodules(clone: Path) -> list[tuple[str, str]]:
    """The path and the URL of each that is checked out."""
    each = 'printf "%s\\0" "$displaypath" "$(git config remote.origin.url || echo "$displaypath")"'
    words = split_nul(git(clone, "submodule", "foreach", "--quiet", "--recursive", each))
    return list(zip(words[::2], words[1::2], strict=True))


def serves_download(download: Download) -> bool:
    """The request is made as for the download, and no login may have gone with it or with any redirection."""
    if not is_remote(download.url):
        return False
    url = download.url
    try:
        with http.translating_errors(url), http.get(url, stream=True, use_proxy=download.proxy) as answer:
            return answer.ok and not any("Authorization" in each.request.headers for each in (*answer.history, answer))
    except PipelineError:
        return False
