"""Uploading to an index server through twine."""

import html
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pipeline.common.ansi import strip_ansi
from pipeline.common.errors import MachineError, PipelineError, WorkFailed
from pipeline.steps.context import Release
from pipeline.steps.publish import pypi
from pipeline.steps.publish.distributions import Distribution, require_no_other
from pipeline.steps.publish.remote_index import Client, existing
from pipeline.steps.publish.settings import Destination


class ServerUpload:
    def __init__(self, to: Destination, release: Release, files: Sequence[Distribution], folder: Path) -> None:
        self.name, self.files = to.simple_url, files
        self._to, self._folder, self._progress = to, folder, release.progress
        self._env = env = _environment(to, release.env)
        self._run(["twine", "check", *(each.file for each in files)], WorkFailed("twine check failed"))
        if to.is_for_pypi:
            pypi.require_acceptable(files, folder)
        login = None if to.is_for_pypi else (env["TWINE_USERNAME"], env["TWINE_PASSWORD"])
        self._client = Client(release.progress, login, [to.upload_url, self.name])
        there = self._listed(files)
        self.missing = sorted((each for each in files if each.file not in there), key=_upload_order)
        if to.is_for_pypi and "pypi-limits" not in release.despite:
            pypi.require_within_limits(self._client, self.name, self.missing)
        self._attests = to.is_for_pypi and _can_attest(env)
        if self._attests and self.missing:
            names = [each.file for each in self.missing]
            self._run(["pypi_attestations", "sign", *names], MachineError("signing failed, so nothing was uploaded"))
        elif to.is_for_pypi and self.missing:
            self._progress.log("no attestations: they need trusted publishing from GitHub or GitLab")

    def send(self) -> str | None:
        options = ["--non-interactive", "--disable-progress-bar", "--verbose"]
        for count, each in enumerate(self.missing):
            attestation = ["--attestations", f"{each.file}.publish.attestation"] if self._attests else []
            command = ["twine", "upload", *options, f"--repository-url={self._to.upload_url}", *attestation, each.file]
            self._run(command, MachineError(f"uploading {each.file} failed after {count} of {len(self.missing)} files"))
        listed = self._listed(self.missing)
        if not (unlisted := [each.file for each in self.missing if each.file not in listed]):
            return None
        advice = "If it never does, set `index-url`."
        self._progress.log(f"warning: {self.name} does not list {', '.join(unlisted)} yet. {advice}")
        return f"{len(unlisted)} not listed yet"

    def _listed(self, files: Sequence[Distribution]) -> Mapping[str, bool]:
        require_no_other(files, there := existing(self._client, self.name, files, self._folder), self.name)
        return there

    def _run(self, module: list[str], failure: PipelineError) -> None:
        self._progress.check()
        command, output = [sys.executable, "-P", "-m", *module], None
        with subprocess.Popen(
            command,
            cwd=self._folder,
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            try:
                while output is None:
                    with suppress(subprocess.TimeoutExpired):
                        output = process.communicate(timeout=0.1)[0]
                    self._progress.check()
            finally:
                process.kill()
        lines = [line.rstrip() for line in strip_ansi(output.decode(errors="replace")).splitlines() if line.strip()]
        self._progress.log(text := "\n".join(lines))
        if process.returncode:
            reason = _servers_answer(text) or "\n".join([f"{module[0]} said:", *lines[-4:]])
            raise type(failure)(f"{failure}: {reason}")


def _upload_order(file: Distribution) -> tuple[bool, int]:
    """The largest file is the likeliest to be refused. And while only the sdist is there, pip would compile it."""
    return not file.is_wheel and file.size <= pypi.FILE_LIMIT, -file.size


def _servers_answer(output: str) -> str | None:
    """twine's own error leaves out the body of the response, which is where PyPI gives its reason."""
    if not (found := re.search(r"Response from \S+\n(.*)\nERROR +HTTPError", output, re.DOTALL)):
        return None
    text = re.sub(r"(?ms)^INFO\b|<(head|style|script)\b.*?</\1>|<[/!]?\w[^>]*>", " ", found[1])
    return f"the server answered {' '.join(html.unescape(text).split())[:800]}"


def _can_attest(env: Mapping[str, str]) -> bool:
    """PyPI takes attestations only with trusted publishing. With no identity from CI, signing would open a browser."""
    has_identity = "GITHUB_ACTIONS" in env or ("GITLAB_CI" in env and "SIGSTORE_ID_TOKEN" in env)
    return has_identity and "TWINE_PASSWORD" not in env


def _environment(to: Destination, own: Mapping[str, str]) -> dict[str, str]:
    """CI gives an empty value for a secret that is not set, and twine would take that for the password."""
    given = {name: value for name, value in {**os.environ, **own}.items() if value}
    # For PyPI, no password means trusted publishing. Elsewhere twine insists on one.
    login = {
        "TWINE_USERNAME": given.get(f"{to.login}_USERNAME", "__token__"),
        "TWINE_PASSWORD": given.get(f"{to.login}_PASSWORD", "" if to.is_for_pypi else "none"),
    }
    fixed = {"PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring", "COLUMNS": "1000"}
    env = {"TWINE_CERT": given.get("SSL_CERT_FILE", "")} | given | login | fixed
    return {name: value for name, value in env.items() if value}
