"""Opening a bucket or a folder with obstore, for the remote cache and for a package index."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from threading import Lock
from typing import TYPE_CHECKING, Any

from pipeline.common.network import local_path
from pipeline.storage.remote.credentials import external_account, is_anonymous

if TYPE_CHECKING:
    from obstore.store import ObjectStore

_CHANGING_VARIABLES = Lock()


def open_store(url: str, *, writable: bool) -> "ObjectStore":
    """It may ask the server a question, and sets no time limit: call it under a `Deadline`."""
    from obstore.store import LocalStore, from_url

    if url.startswith("file:"):
        return LocalStore(local_path(url), mkdir=writable)
    settings = client_settings(url, os.environ)
    if url.startswith("s3:") and (region := _region(url.split("/")[2], os.environ)):
        settings["region"] = region
    if url.startswith("gs:") and (provider := external_account(os.environ)):
        settings["credential_provider"] = provider
    with _without_empty_variables():
        return from_url(url.rstrip("/"), **settings)


def client_settings(url: str, env: Mapping[str, str]) -> dict[str, Any]:
    return {
        **({"skip_signature": True} if is_anonymous(url.partition(":")[0], env) else {}),
        # Plain HTTP is used only for an endpoint that the user spelt so. `Deadline` takes the timeout's place.
        "client_options": {"allow_http": True, "timeout": timedelta(days=1)},
        "retry_config": {"max_retries": 2},
    }


def _region(bucket: str, env: Mapping[str, str]) -> str | None:
    """obstore follows no redirect to the bucket's region. S3 names it in a header, even when it refuses the request."""
    import requests

    from pipeline.common import http

    region = env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or "us-east-1"
    endpoint = env.get("AWS_ENDPOINT_URL_S3") or env.get("AWS_ENDPOINT_URL") or env.get("AWS_ENDPOINT")
    url = f"{(endpoint or f'https://s3.{region}.amazonaws.com').rstrip('/')}/{bucket}"
    try:
        return http.request("HEAD", url, allow_redirects=False).headers.get("x-amz-bucket-region")
    except requests.RequestException:  # obstore meets the same fault, and reports it.
        return None


@contextmanager
def _without_empty_variables() -> Iterator[None]:
    """GitHub gives an unset secret as an empty variable, which obstore would take for a key or an address.

    obstore reads the process's environment. `os.environ`, which other threads are reading, stays as it is.
    """
    empty = [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "AZURE_")) and not os.getenv(name)]
    with _CHANGING_VARIABLES:
        for name in empty:
            os.unsetenv(name)
        try:
            yield
        finally:
            for name in empty:
                os.putenv(name, "")


def cause_of(error: Exception) -> str:
    """One line. obstore raises its own errors, OSError and ValueError."""
    return " ".join(str(error).partition("\nDebug source:")[0].split())[:600] or type(error).__name__
