"""Refusing a plan that would put something private into the logs and artifacts of a public repository."""

import json
from collections.abc import Callable, Iterator
from functools import cache, partial

from pipeline.ci import runners
from pipeline.common.errors import ConfigError
from pipeline.execution.recording.public_artifacts import private_steps
from pipeline.model.plan import Plan
from pipeline.model.project import Project
from pipeline.sources import anonymous
from pipeline.sources.resolve import Resolver

_TRIES = 3
"""A dropped connection looks like a server that wants a login."""


def refuse(project: Project, plan: Plan, resolver: Resolver) -> None:
    if found := dict(_private_inputs(project, plan, resolver)):
        names = json.dumps([*project.config.ci.may_be_public, *found], ensure_ascii=False)
        raise ConfigError(
            f"anyone can read the logs and artifacts of this public repository, but {', and '.join(found.values())}. "
            f"Build it in a private repository. If all that is made from it may be seen, set `may-be-public = {names}` "
            "under [ci]."
        )


def _private_inputs(project: Project, plan: Plan, resolver: Resolver) -> Iterator[tuple[str, str]]:
    """Each by its name, with the reason."""
    ci, jobs = project.config.ci, [job for job in plan.jobs if not job.skip]
    for name in sorted(private_steps(project.config) & {need for job in jobs for need in job.needs}):
        yield name, f"the step {name} has a secret, and other steps read its results"

    repositories = anonymous.submodules(project.root)
    sources = {name: source for target in plan.targets.values() for name, source in target.sources.items()}
    # Only fetching an upstream shows its submodules, which is slow, and without a login could find no private one.
    may_log_in = ci.git_token or ci.template or not runners.is_standard(ci.runs_on)
    for name, source in sources.items():
        fetched = resolver.resolve(source).repositories if may_log_in and source.submodules else ()
        repositories += [(name, url) for url in (source.url, *(each.url for each in fetched))]
    is_served = cache(lambda url: _in_any_try(lambda: anonymous.serves_repository(url, project.root)))
    for name, url in repositories:
        if name not in ci.may_be_public and not is_served(url):
            yield name, f"no server gave out {url} without a login"

    committed = {entry.value for entry in plan.project.files.values()}
    for name, download in plan.downloads.items():
        is_known = name in ci.may_be_public or download.sha256.lower() in committed
        if not (is_known or _in_any_try(partial(anonymous.serves_download, download))):
            yield name, f"no server gave out the download {name} without a login"


def _in_any_try(ask: Callable[[], bool]) -> bool:
    return any(ask() for _ in range(_TRIES))
