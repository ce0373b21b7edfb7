"""The publish step of pipeline.toml."""

import re
from urllib.parse import urlsplit

from msgspec.structs import fields, force_setattr

from pipeline.model.config.base import Step, Table
from pipeline.model.config.cache import check_remote

GITHUB_TOKEN = "GITHUB_TOKEN"
_STORES = "s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or file:///FOLDER"
_BUCKET_KEYS = {
    "s3": ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    "gs": ("GOOGLE_SERVICE_ACCOUNT_KEY",),
    "az": ("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_SAS_KEY"),
}
_FOR_CONTAINERS = (
    *("install", "extras", "image", "inputs", "sources", "downloads", "git", "workdir", "outputs", "keep"),
    *("fail_if_dirty", "secret_files", "mounts", "gpus", "memory", "timeout"),
)


class Destination(Table, frozen=True, kw_only=True):
    """Where some of a release's files go."""

    url: str | None = None
    index_url: str | None = None
    login: str = "TWINE"
    github_release: bool | None = None

    def __post_init__(self) -> None:
        if self.is_server:
            _check_http_url("url", self.url or "", f", or {_STORES}")
        elif self.url is not None:
            try:
                check_remote(self.url)
            except ValueError:
                raise ValueError(f"`url` must be {_STORES}, with no credentials in it") from None
        if self.index_url is not None:
            if not self.is_server:
                raise ValueError("`index-url` says where uploads can be seen, so it needs `url` to name a server")
            _check_http_url("index-url", self.index_url)
        if not re.fullmatch(r"[A-Z][A-Z0-9_]*", self.login):
            raise ValueError(
                "`login` must be the start of the names of two variables, such as DEVPI for DEVPI_PASSWORD"
            )

    @property
    def is_server(self) -> bool:
        return self.url is not None and self.url.partition(":")[0] not in (*_BUCKET_KEYS, "file")

    @property
    def secrets(self) -> list[str]:
        keys = [f"{self.login}_PASSWORD"] if self.is_server else _BUCKET_KEYS.get(urlsplit(self.url or "").scheme, ())
        return [*keys, GITHUB_TOKEN] if self.github_release else list(keys)

    @property
    def is_for_pypi(self) -> bool:
        """TestPyPI counts too."""
        return self._pypi_url is not None

    @property
    def upload_url(self) -> str:
        """twine and PyPI know only one spelling of PyPI's address."""
        url = self.url or ""
        return self._pypi_url or (url if self.is_server else url.rstrip("/"))

    @property
    def simple_url(self) -> str:
        """The index that lists what was uploaded to a server."""
        url = self.url or ""
        site = f"https://{_index_host(url)}" if self.is_for_pypi else url.rstrip("/").removesuffix("/legacy")
        return f"{(self.index_url or f'{site}/simple').rstrip('/')}/"

    @property
    def _pypi_url(self) -> str | None:
        from twine.utils import DEFAULT_REPOSITORY, TEST_REPOSITORY

        known = {_index_host(url): url for url in (DEFAULT_REPOSITORY, TEST_REPOSITORY)}
        return known.get(_index_host(self.url or "")) if self.is_server else None


class PublishStep(Step, frozen=True, kw_only=True, tag="publish"):
    """Gathers the wheels and sdists of the steps that it needs, writes an index of them, and can upload them."""

    PUBLISHES = True

    once: bool = True
    sources: tuple[str, ...] | None = ()
    downloads: tuple[str, ...] | None = ()
    url: str | None = None
    index_url: str | None = None
    github_release: bool = False
    variants: dict[str, Destination] = {}
    add_to: str | None = None
    may_differ: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.once or self.cache:
            raise ValueError("a publish step always runs once, and is never cached. Remove `once` and `cache`")
        for field in fields(Step):
            if field.name in _FOR_CONTAINERS and (value := getattr(self, field.name)) and value != field.default:
                raise ValueError(f"a publish step runs in no container, so it takes no `{field.encode_name}`")
        if self.add_to is not None and "://" in self.add_to:
            _check_http_url("add-to", self.add_to)
        hosts: dict[str, str] = {}
        for to in (to for to in self._destinations if to.is_server):
            if hosts.setdefault(to.login, host := _index_host(to.url or "")) != host:
                raise ValueError(f"{hosts[to.login]} and {host} would get one password. Give a variant its own `login`")
        logins = (name for to in self._destinations for name in to.secrets)
        force_setattr(self, "secrets", tuple(dict.fromkeys([*self.secrets, *logins])))

    def optional_files(self) -> tuple[str, ...]:
        return self.may_differ

    def uploads(self) -> bool:
        return any(to.url or to.github_release for to in self._destinations)

    def user_variables(self) -> list[str]:
        """PyPI knows only the default user."""
        return [f"{to.login}_USERNAME" for to in self._destinations if to.is_server and not to.is_for_pypi]

    def writes_to_repository(self) -> bool:
        return any(to.github_release for to in self._destinations)

    @property
    def destination(self) -> Destination:
        """For the files that no entry of `variants` matches."""
        return Destination(url=self.url, index_url=self.index_url, github_release=self.github_release)

    @property
    def _destinations(self) -> list[Destination]:
        return [self.destination, *self.variants.values()]


def _index_host(url: str) -> str:
    """PyPI takes uploads on a host of their own."""
    return (urlsplit(url).hostname or "").removeprefix("upload.")


def _check_http_url(key: str, url: str, or_else: str = "") -> None:
    parts = urlsplit(url)
    if "@" in parts.netloc:
        raise ValueError(f"`{key}` holds a login, which would be stored. Set TWINE_USERNAME and TWINE_PASSWORD instead")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"`{key}` must be an http or https URL{or_else}")
