"""The logins that `docker login` stored. As in Docker's own client, a credential helper that fails is passed over."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import docker
from docker.auth import AuthConfig
from docker.credentials import StoreError

warnings.filterwarnings("ignore", "docker-credential-.* not installed")  # We say so ourselves, in the run's log.


class _Logins(AuthConfig):
    def __init__(self, stored: AuthConfig, log: Callable[[str], None]) -> None:
        super().__init__(dict(stored))
        self._log = log

    def resolve_authconfig(self, registry: str | None = None) -> Any:
        """For a pull or a push."""
        with self._passing_over(self.get_credential_store(registry)):
            return super().resolve_authconfig(registry)
        return AuthConfig({"auths": self.auths}).resolve_authconfig(registry)

    def get_all_credentials(self) -> dict[str, Any]:
        """For a build, whose Dockerfile may name any registry."""
        helpers: list[tuple[str | None, dict[str, Any]]] = [(self.creds_store, {"credsStore": self.creds_store})]
        helpers += [(name, {"credHelpers": {registry: name}}) for registry, name in self.cred_helpers.items()]
        found: dict[str, Any] = dict(self.auths)
        for name, settings in helpers:
            with self._passing_over(name):
                logins = AuthConfig(settings).get_all_credentials()  # type: ignore[no-untyped-call]
                found |= {host: login for host, login in logins.items() if login}
        return found

    @contextmanager
    def _passing_over(self, helper: str | None) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # docker-py does not check what a helper prints, so any error can come of it.
            cause = " ".join(str(error.__cause__ if isinstance(error.__cause__, StoreError) else error).split())
            self._log(f"warning: docker-credential-{helper} failed, so its logins are not used: {cause}")


def pass_over_failing_helpers(api: docker.APIClient, log: Callable[[str], None]) -> None:
    """docker-py has no public way to choose the logins of a build."""
    vars(api)["_auth_configs"] = _Logins(vars(api)["_auth_configs"], log)
