"""Secrets: finding their values, handing them to the steps that name them, and keeping them out of results."""

import os
import re
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from pipeline.common import host_values
from pipeline.common.errors import ConfigError
from pipeline.common.locations import ROOT, STATE
from pipeline.common.masking import SHORTEST, Masker, random_parts
from pipeline.common.network import HostNetwork
from pipeline.execution.workspace import Workspace
from pipeline.model.config.base import Step
from pipeline.model.config.ci import GIT_TOKEN, REGISTRY_PASSWORD
from pipeline.model.config.file import Config
from pipeline.model.project import Project
from pipeline.sources.snapshot import ignored
from pipeline.steps.testing.settings import TestStep
from pipeline.storage.remote.bucket import remote_url
from pipeline.storage.remote.credentials import secret_values

_OWN_REPORTS = ("junit.xml", "test-durations.json")
"""What we write into a test step's results. Its free text is masked, and a secret may equal a name or a verdict."""


def _files(step: Step) -> dict[str, Path]:
    return {name: Path(os.environ[name]).resolve() for name in step.secret_files if os.environ.get(name)}


def values(steps: Iterable[Step]) -> list[str]:
    """A secret that is not set is simply absent, as it is for a pull request from a fork."""
    return [value for step in steps for value in _by_name(step).values() if len(value.strip()) >= SHORTEST]


def masker(steps: Iterable[Step], network: HostNetwork, config: Config | None = None) -> Masker:
    """Every step's secrets are masked in every log, since one step may pass a secret on to another."""
    steps = list(steps)
    withheld = _withheld(steps)
    # With no remote cache, a cloud key may be a dummy for tests, such as "testing". A replay has no `config` to tell.
    may_use_remote = config is None or remote_url(config.cache) is not None
    found = [*values(steps), *(os.environ.get(name, "") for name in (REGISTRY_PASSWORD, GIT_TOKEN))]
    found += secret_values() if may_use_remote else ()
    found += [secret for name, value in withheld.items() for secret in host_values.secrets_in(name, value)]
    found += _in_network_settings(network)
    if config:
        found += host_values.secrets_in_urls(_as_text([config.image, config.targets, config.sources, config.downloads]))
    # A step's own text often has a dummy login, such as postgres:postgres@localhost.
    found += filter(random_parts, host_values.secrets_in_urls(_as_text([steps, config and config.options])))
    return Masker(found, withheld)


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


def leaking(step: Step, root: Path, found: Mapping[str, os.stat_result]) -> list[str]:
    """Those of the files that hold one of the step's secrets, as it is or encoded."""
    own = _OWN_REPORTS if isinstance(step, TestStep) and root.name == "out" else ()
    if not (terms := Masker(values([step])).search_terms(common_words=True)):
        return []
    from pipeline.storage.searching import holds_any

    leaks = []
    for path, status in found.items():
        names = os.fsencode(path) + (os.readlink(bytes(root / path)) if stat.S_ISLNK(status.st_mode) else b"")
        is_searched = stat.S_ISREG(status.st_mode) and path not in own
        if any(term in names for term in terms) or (is_searched and holds_any(root / path, terms)):
            leaks.append(path)
    return leaks
