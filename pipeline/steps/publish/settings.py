"""The publish step of pipeline.toml."""

from urllib.parse import urlsplit

from msgspec.structs import fields, force_setattr

from pipeline.model.config.base import Step

PASSWORD = "TWINE_PASSWORD"
_FOR_CONTAINERS = (
    *("install", "extras", "image", "inputs", "sources", "downloads", "git", "workdir", "outputs", "keep"),
    *("fail_if_dirty", "secret_files", "mounts", "gpus", "memory", "timeout"),
)


class PublishStep(Step, frozen=True, kw_only=True, tag="publish"):
    """Gathers the wheels and sdists of the steps that it needs, writes an index of them, and can upload them."""

    PUBLISHES = True

    once: bool = True
    sources: tuple[str, ...] | None = ()
    downloads: tuple[str, ...] | None = ()
    url: str | None = None
    index_url: str | None = None
    add_to: str | None = None
    may_differ: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.once or self.cache:
            raise ValueError("a publish step always runs once, and is never cached. Remove `once` and `cache`")
        for field in (field for field in fields(Step) if field.name in _FOR_CONTAINERS):
            if getattr(self, field.name) and getattr(self, field.name) != field.default:
                raise ValueError(f"a publish step runs in no container, so it takes no `{field.encode_name}`")
        if self.index_url is not None and self.url is None:
            raise ValueError("`index-url` says where the uploads to `url` can be seen, so it needs `url`")
        for key, url in (("url", self.url), ("index-url", self.index_url), ("add-to", self.add_to)):
            if url is not None and (key != "add-to" or "://" in url):
                _check_url(key, url)
        if self.url and PASSWORD not in self.secrets:
            force_setattr(self, "secrets", (*self.secrets, PASSWORD))

    def optional_files(self) -> tuple[str, ...]:
        return self.may_differ

    def uploads(self) -> bool:
        return self.url is not None

    @property
    def is_for_pypi(self) -> bool:
        """TestPyPI counts too."""
        from twine.utils import DEFAULT_REPOSITORY, TEST_REPOSITORY

        return _index_host(self.url or "") in map(_index_host, (DEFAULT_REPOSITORY, TEST_REPOSITORY))

    @property
    def simple_url(self) -> str:
        """The index that lists what was uploaded to `url`."""
        url = self.url or ""
        site = f"https://{_index_host(url)}" if self.is_for_pypi else url.rstrip("/").removesuffix("/legacy")
        return f"{(self.index_url or f'{site}/simple').rstrip('/')}/"


def _index_host(url: str) -> str:
    """PyPI takes uploads on a host of their own."""
    return (urlsplit(url).hostname or "").removeprefix("upload.")


def _check_url(key: str, url: str) -> None:
    parts = urlsplit(url)
    if "@" in parts.netloc:
        raise ValueError(f"`{key}` holds a login, which would be stored. Set TWINE_USERNAME and {PASSWORD} instead")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"`{key}` must be an http or https URL")
