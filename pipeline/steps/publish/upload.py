"""Uploading a release through twine, in such a way that an interrupted upload can be run again."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pipeline.common.ansi import strip_ansi
from pipeline.common.errors import MachineError, PipelineError, WorkFailed
from pipeline.common.progress import Progress
from pipeline.steps.publish.distributions import Distribution, require_fit_for_pypi, require_no_other
from pipeline.steps.publish.remote_index import Client, existing
from pipeline.steps.publish.settings import PASSWORD, PublishStep


def upload(
    step: PublishStep, env: Mapping[str, str], found: Sequence[Distribution], folder: Path, progress: Progress
) -> str:
    """Everything that can be refused is refused before the first file is sent. Returns a summary."""
    assert step.url
    if step.is_for_pypi:
        require_fit_for_pypi(found)
    env, index = _environment(step, env), step.simple_url
    _twine(["check", *(each.file for each in found)], folder, env, progress, WorkFailed("twine check failed"))
    login = None if step.is_for_pypi else (env["TWINE_USERNAME"], env[PASSWORD])
    client = Client(progress, login, [step.url, index])
    require_no_other(found, there := existing(client, index, found, folder), index)
    for name in there:
        progress.log(f"{name} is in the index already")
    # While only the sdist is there, pip would compile it for everyone.
    missing = sorted((each for each in found if each.file not in there), key=lambda each: not each.is_wheel)
    for count, each in enumerate(missing):
        advice = f"Run again to go on: the files that {index} lists are skipped"
        failure = MachineError(f"uploading {each.file} failed after {count} of {len(missing)} files. {advice}")
        command = ["upload", "--non-interactive", "--disable-progress-bar", f"--repository-url={step.url}", each.file]
        _twine(command, folder, env, progress, failure)
    require_no_other(missing, listed := existing(client, index, missing, folder), index)
    summary = f"{len(missing)} uploaded" + (f", {len(there)} there already" if there else "")
    if unlisted := [each.file for each in missing if each.file not in listed]:
        progress.log(f"warning: {index} does not list {', '.join(unlisted)} yet. If it never does, set `index-url`.")
        return f"{summary}, {len(unlisted)} not listed yet"
    return summary


def _environment(step: PublishStep, own: Mapping[str, str]) -> dict[str, str]:
    """CI gives an empty value for a secret that is not set, and twine would take that for the password."""
    env = {name: value for name, value in {**os.environ, **own}.items() if value}
    defaults = {"TWINE_USERNAME": "__token__"}
    if not step.is_for_pypi:  # There, no password means trusted publishing. Elsewhere twine insists on one.
        defaults[PASSWORD] = "none"
    if "SSL_CERT_FILE" in env:
        defaults["TWINE_CERT"] = env["SSL_CERT_FILE"]
    return defaults | env | {"PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring", "COLUMNS": "1000"}


def _twine(arguments: list[str], folder: Path, env: dict[str, str], progress: Progress, failure: PipelineError) -> None:
    progress.check()
    command, output = [sys.executable, "-P", "-m", "twine", *arguments], None
    pipes = subprocess.DEVNULL, subprocess.PIPE, subprocess.STDOUT
    with subprocess.Popen(command, cwd=folder, env=env, stdin=pipes[0], stdout=pipes[1], stderr=pipes[2]) as process:
        try:
            while output is None:
                with suppress(subprocess.TimeoutExpired):
                    output = process.communicate(timeout=0.1)[0]
                progress.check()
        finally:
            process.kill()
    lines = [line.rstrip() for line in strip_ansi(output.decode(errors="replace")).splitlines() if line.strip()]
    progress.log("\n".join(lines))
    if process.returncode:
        raise type(failure)("\n".join([f"{failure}. twine said:", *lines[-4:]]))
