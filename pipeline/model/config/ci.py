"""The [ci] table of pipeline.toml."""

import re
from collections.abc import Sequence
from typing import Literal

from pipeline.model.config.base import OneOrMany, Positive, RelativePath, Size, Table, Version

REPOSITORY = r"[A-Za-z0-9.-]+(:\d+)?(/[a-z0-9]+([._-]+[a-z0-9]+)*)+"
"""An image repository with its registry, and without a tag."""
REGISTRY_USER, REGISTRY_PASSWORD = "PIPELINE_REGISTRY_USER", "PIPELINE_REGISTRY_PASSWORD"
GIT_TOKEN = "PIPELINE_GIT_TOKEN"
CI_JOB = "PIPELINE_CI_JOB"
"""The workflow names each job in this variable."""

APPROVAL_LABEL = "approved-{0}"
"""With a commit's whole hash, it approves that commit of a fork. GitHub allows 50 characters, and this has 49."""
WITHOUT_GPU = "--without-gpu"

Event = Literal["push", "pull-request", "nightly", "release"]
"""Why a workflow runs. Each but the first has a table of its own under [ci]."""

_SECRET = r"(?!gh[a-z]_|github_pat_)[A-Za-z_][A-Za-z0-9_]*"
_CRON_FIELD = r"[\w*,/-]+"


class PullRequest(Table, frozen=True, kw_only=True):
    """What differs for a pull request."""

    select: dict[str, OneOrMany] = {}
    flags: tuple[str, ...] = ()
    only_affected: bool = False
    approve_forks: bool = True


class Label(Table, frozen=True, kw_only=True):
    """What a label adds to a pull request."""

    sessions: OneOrMany = ()
    select: dict[str, OneOrMany] = {}
    flags: tuple[str, ...] | None = None
    only_affected: bool = False


class Nightly(Table, frozen=True, kw_only=True):
    """A run on a schedule."""

    cron: str
    flags: tuple[str, ...] = ()
    sessions: OneOrMany = ()
    environment: str = "nightly"
    update: str | None = None
    update_runs_on: OneOrMany = ()

    def __post_init__(self) -> None:
        if not re.fullmatch(rf"{_CRON_FIELD}( +{_CRON_FIELD}){{4}}", self.cron, re.ASCII):
            raise ValueError('cron must have five fields: minute, hour, day, month and weekday, such as "0 3 * * *"')


class Release(Table, frozen=True, kw_only=True):
    """A run for a tag."""

    tags: OneOrMany = ("v*",)
    sessions: OneOrMany = ("publish",)
    flags: tuple[str, ...] = ()
    environment: str = "release"

    def __post_init__(self) -> None:
        if not (self.tags and self.sessions and self.environment):
            raise ValueError("tags, sessions and environment cannot be empty")


class RemoteCacheAccess(Table, frozen=True, kw_only=True):
    """Which runs write to the remote cache, and with which repository secrets."""

    push_from: OneOrMany = ("main", "master")
    read_secrets: dict[str, str] = {}
    write_secrets: dict[str, str] = {}

    def __post_init__(self) -> None:
        if any(re.search(r"[*?\[]", branch) for branch in self.push_from):
            raise ValueError("push-from takes whole names of branches, without wildcards")
        for variable, secret in (*self.read_secrets.items(), *self.write_secrets.items()):
            if not (re.fullmatch(_SECRET, variable) and re.fullmatch(_SECRET, secret)):
                raise ValueError('write each secret as VARIABLE = "NAME", with the name of a repository secret')


class Ci(Table, frozen=True, kw_only=True):
    """How the GitHub Actions workflow is rendered, and its jobs are planned."""

    name: str | None = None
    install: str | None = None
    python: Version = "3.12"
    branches: OneOrMany = ("main", "master")
    paths_ignore: OneOrMany = ()
    targets: OneOrMany = ()
    flags: tuple[str, ...] = ()
    runs_on: OneOrMany = ("ubuntu-latest",)
    timeout_minutes: Positive = 360
    free_disk: bool = False
    cache_size: Size = 5 << 30
    cache_private: bool = False
    may_be_public: OneOrMany = ()
    registry: str | None = None
    git_token: str | None = None
    lfs: bool | None = None
    session_prefix: str = ""
    template: RelativePath | None = None
    workflow_call: bool = False
    pull_request: PullRequest = PullRequest()
    labels: dict[str, Label] = {}
    nightly: Nightly | None = None
    release: Release | None = None
    remote_cache: RemoteCacheAccess | None = None

    def __post_init__(self) -> None:
        if self.registry is not None and not re.fullmatch(REPOSITORY, self.registry):
            raise ValueError("registry must be a repository in lower case, without a tag, such as ghcr.io/owner/images")
        if not (self.runs_on and self.branches):
            raise ValueError("runs-on and branches cannot be empty")
        if self.install is not None and re.search(r"^\s*(-|$)|https?://[^/\s]+@", self.install):
            raise ValueError("install must be one pip requirement without credentials: it goes into the workflow")
        if not re.fullmatch(r"(\w[\w.-]*)?", self.session_prefix):
            raise ValueError("session-prefix may have only letters, digits, '-', '_' and '.'")
        if self.name is not None and not re.fullmatch(r"\w[\w-]*", self.name, re.ASCII):
            raise ValueError("name may have only letters, digits, '-' and '_'")
        if self.git_token is not None and not re.fullmatch(_SECRET, self.git_token):
            raise ValueError("git-token must be the name of a repository secret, such as UPSTREAM_TOKEN, not its value")
        if any(re.match(r"!|\.{0,2}/|$", pattern) for pattern in self.paths_ignore):
            raise ValueError('paths-ignore takes globs from the top of the repository, such as "docs/**", without "!"')
        if not all(map(str.strip, self.labels)):
            raise ValueError("a label needs a name")

    def flags_for(self, event: Event, labels: Sequence[str] = ()) -> tuple[str, ...]:
        if event != "pull-request":
            return (*self.flags, *(table.flags if (table := self._table(event)) else ()))
        select = (f"--select={axis}={value}" for axis, values in self.pull_request.select.items() for value in values)
        usual, given = self.pull_request.flags, [label.flags for name, label in self.labels.items() if name in labels]
        words = [flag for flags in [each for each in given if each is not None] or [usual] for flag in flags]
        if any(WITHOUT_GPU not in (usual if flags is None else flags) for flags in given):
            words = [flag for flag in words if flag != WITHOUT_GPU]  # One label must not take away another's steps.
        return (*self.flags, *words, *select)

    def known_labels(self) -> list[str]:
        """Those that the workflow file must name."""
        return [*self.labels, *([APPROVAL_LABEL] if self.pull_request.approve_forks else [])]

    def sessions_for(self, event: Event) -> tuple[str, ...]:
        """What the event runs besides the default steps."""
        return table.sessions if (table := self._table(event)) else ()

    def _table(self, event: Event) -> Nightly | Release | None:
        return self.nightly if event == "nightly" else self.release if event == "release" else None
