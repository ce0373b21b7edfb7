"""Secrets: finding their values, handing them to the steps that name them, and keeping them out of results."""

import os
import re
import stat
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import msgspec

from pipeline.common import host_values
from pipeline.common.errors import ConfigError
from pipeline.common.locations import ROOT, STATE
from pipeline.common.masking import SHORTEST, Masker, random_parts
from pipeline.common.network import HostNetwork
from pipeline.execution.workspaces.workspace import Workspace
from pipeline.model.config.base import Step
from pipeline.model.config.ci import GIT_TOKEN, REGISTRY_PASSWORD
from pipeline.model.flags import Flags
from pipeline.model.project import Project
from pipeline.model.trees import digest_of
from pipeline.sources.git import commit_of
from pipeline.sources.snapshot import ignored
from pipeline.storage.outgoing import Outgoing
from pipeline.storage.remote.bucket import remote_url
from pipeline.storage.remote.credentials import key_files, secret_values
from pipeline.storage.store import Store

_OWN_REPORTS = ("junit.xml", "test-durations.json")
"""What we write into a test step's results. Its free text is masked, and a secret may equal a name or a verdict."""


def _files(step: Step) -> dict[str, Path]:
    return {name: Path(os.environ[name]).resolve() for name in step.secret_files if os.environ.get(name)}


def values(steps: Iterable[Step]) -> list[str]:
    """A secret that is not set is simply absent, as it is for a pull request from a fork."""
    return [value for step in steps for value in _by_name(step).values() if len(value.strip()) >= SHORTEST]


def masker(steps: Iterable[Step], network: HostNetwork) -> Masker:
    """For steps that come with no project, as in a replay."""
    steps = list(steps)
    return _masker(steps, network, _withheld(steps), secret_values())


def project_masker(project: Project, flags: Flags, network: HostNetwork) -> Masker:
    """Every step's secrets are masked in every log, since one step may pass a secret on to another."""
    config, steps = project.config, list(project.config.steps.values())
    fetched = [config.image, config.targets, config.sources, config.downloads, flags.sources]
    found = host_values.secrets_in_urls(_as_text(fetched))
    found += _generated_in_urls([config.options, flags.settings, flags.passed_on])
    # With no remote cache, a cloud key may be a dummy for tests, such as "testing".
    found += secret_values() if remote_url(config.cache) else ()
    # Google's action for signing in writes its key into the checkout.
    found += [os.fsdecode(file.read_bytes()) for file in key_files() if file.is_relative_to(project.root)]
    withheld = {name: value for name, value in _withheld(steps).items() if not _is_commit_of(project, value)}
    return _masker(steps, network, withheld, found)


def _masker(steps: Sequence[Step], network: HostNetwork, withheld: dict[str, str], more: list[str]) -> Masker:
    found = [*values(steps), *_generated_in_urls(steps), *_in_network_settings(network), *more]
    found += [os.environ.get(name, "") for name in (REGISTRY_PASSWORD, GIT_TOKEN)]
    found += [secret for name, value in withheld.items() for secret in host_values.secrets_in(name, value)]
    return Masker(found, withheld)


def _generated_in_urls(settings: object) -> list[str]:
    """Scripts and options often have a dummy login, such as postgres:postgres@localhost, which is no secret."""
    return list(filter(random_parts, host_values.secrets_in_urls(_as_text(settings))))


def _is_commit_of(project: Project, value: str) -> bool:
    """Builds record the commit, as in GITHUB_SHA, which reads like a token."""
    return re.fullmatch(r"[0-9a-f]{7,64}", value) is not None and commit_of(project.root, value) is not None


def _as_text(settings: object) -> str:
    return msgspec.json.encode(settings).decode().replace("\\n", " ")


def _withheld(steps: Iterable[Step]) -> dict[str, str]:
    """The `pass-env` variables whose values could be secret."""
    passed = {name: os.environ[name] for step in steps if step.pass_env for name in filter(step.passes, os.environ)}
    return {name: value for name, value in passed.items() if not host_values.is_plain(name, value)}


def _in_network_settings(network: HostNetwork) -> list[str]:
    """A proxy needs no scheme, and some package indexes take their token as a part of the path."""
    proxies = (url if "://" in url else f"http://{url}" for url in network.proxies.values())
    indexes = " ".join([*network.index.values(), *network.link_urls])
    paths = " ".join(re.findall(r"://[^/\s]+(/\S*)", indexes))
    in_paths = (part for part in random_parts(paths) if len(part) >= 16 and part.isalnum())
    return [*host_values.secrets_in_urls(" ".join([*proxies, indexes])), *in_paths]


def _by_name(step: Step) -> dict[str, str]:
    files = {name: os.fsdecode(file.read_bytes()) for name, file in _files(step).items() if file.is_file()}
    return {name: os.environ.get(name, "") for name in step.secrets} | files


def digest(step: Step, network: HostNetwork) -> str:
    """A hash of the secrets that the step is given, for this machine alone."""
    given = [*values([step]), *(_in_network_settings(network) if step.network else ())]
    return digest_of(list(map(os.fsencode, given)))[:16]


def refuse_in_project(project: Project) -> None:
    """Every step gets the project's files, and the cache keeps them."""
    files = {name: file for step in project.config.steps.values() for name, file in _files(step).items()}
    for name, file in files.items():
        inside = file.is_file() and file.is_relative_to(project.root) and STATE not in file.parts
        if inside and not ignored(project.root, [path := str(file.relative_to(project.root))]):
            advice = "Move it out of the project, or let git ignore it."
            raise ConfigError(f"the secret file that {name} names, {path}, would reach every step. {advice}")


def hand_over(step: Step, workspace: Workspace) -> None:
    for name, value in _by_name(step).items():
        if 0 < len(value.strip()) < SHORTEST:
            advice = "If it is no secret, use `pass-env`."
            raise ConfigError(f"the secret {name} has under {SHORTEST} characters, too few to mask. {advice}")
    workspace.set({name: os.environ[name] for name in step.secrets if os.environ.get(name)})
    for name, file in _files(step).items():
        if not file.is_file():
            raise ConfigError(f"the secret file that {name} names does not exist")
        workspace.mount(file, f"secrets/{name}")
        workspace.set({name: f"{ROOT}/secrets/{name}"})


def leaking(step: Step, root: Path, found: Mapping[str, os.stat_result], store: Store) -> list[str]:
    """Those of the files that hold one of the step's own secrets. They must not even reach this machine's cache."""
    if not (own := values([step])):
        return []
    outgoing = Outgoing(Masker(own), store, common_words=True)
    reports = _OWN_REPORTS if step.RUNS_TESTS and root.name == "out" else ()
    return [
        path
        for path, status in found.items()
        if outgoing.names_secret(path, os.readlink(root / path) if stat.S_ISLNK(status.st_mode) else "")
        or (stat.S_ISREG(status.st_mode) and path not in reports and outgoing.holds_secret(root / path))
    ]
