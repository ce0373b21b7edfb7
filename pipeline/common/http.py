"""Our one HTTP client, for downloads and package indexes. It is slow to import, so import it where it is used."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import requests
import urllib3

from pipeline.common.errors import ConfigError, MachineError, TransientError
from pipeline.common.masking import mask_urls
from pipeline.common.network import host_network
from pipeline.common.progress import stall_seconds


class _Trusting(requests.adapters.HTTPAdapter):
    """Trusts the certificates that builds trust."""

    def build_connection_pool_key_attributes(self, *arguments: Any, **keywords: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*arguments, **keywords)
        context = ssl.create_default_context(cadata=host_network().certificates.decode("ascii", "ignore") or None)
        return host, {**pool, "ssl_context": context}


def get(url: str, *, use_proxy: bool = True, **options: Any) -> requests.Response:
    return request("GET", url, proxies=None if use_proxy else {"http": "", "https": "", "all": ""}, **options)


def request(method: str, url: str, **options: Any) -> requests.Response:
    """Call it inside `translating_errors`. `options` are those of `requests.request`."""
    with requests.Session() as session:
        session.mount("https://", _Trusting())
        return session.request(method, url, **{"timeout": stall_seconds(), **options})


@contextmanager
def translating_errors(failure: str) -> Iterator[None]:
    """Turn the exceptions of requests, those of `raise_for_status` too, into ours. `failure` starts each message."""
    try:
        yield
    except requests.HTTPError as error:
        response = error.response
        message = mask_urls(f"{failure}: the server answered {response.status_code} {response.reason}")
        if response.status_code < 500 and response.status_code not in (408, 429):
            raise ConfigError(message) from None
        transient = TransientError(message)
        with suppress(urllib3.exceptions.InvalidHeader):
            transient.retry_after = urllib3.Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
        raise transient from None
    except requests.exceptions.SSLError as error:
        raise MachineError(mask_urls(f"{failure}: {error}. Set SSL_CERT_FILE to the CA bundle to use.")) from None
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        kind = ConfigError if isinstance(error, ValueError | requests.TooManyRedirects) else TransientError
        raise kind(mask_urls(f"{failure}: {error}")) from None
