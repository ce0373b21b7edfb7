"""What the environment says about a bucket's credentials. obstore reads the same variables itself."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path

CLOUD_SECRETS = (
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_TOKEN"),
    *("GOOGLE_SERVICE_ACCOUNT_KEY", "GOOGLE_BEARER_TOKEN"),
    *("AZURE_CLIENT_SECRET", "AZURE_STORAGE_CLIENT_SECRET", "AZURE_STORAGE_TOKEN"),
    *(f"AZURE_STORAGE_{kind}" for kind in ("ACCOUNT_KEY", "ACCESS_KEY", "MASTER_KEY", "SAS_KEY", "SAS_TOKEN")),
)
_WAYS_TO_SIGN_IN = {
    "s3": (
        "AWS_ACCESS_KEY_ID",
        "AWS_WEB_IDENTITY_TOKEN_FILE AWS_ROLE_ARN",
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
        "AWS_METADATA_ENDPOINT",
    ),
    "gs": (
        *(f"GOOGLE_{kind}" for kind in ("SERVICE_ACCOUNT", "SERVICE_ACCOUNT_PATH", "SERVICE_ACCOUNT_KEY")),
        *("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_BEARER_TOKEN", "GCE_METADATA_HOST"),
    ),
    "az": (
        *(f"AZURE_STORAGE_{kind}" for kind in ("ACCOUNT_KEY", "ACCESS_KEY", "MASTER_KEY", "SAS_KEY", "SAS_TOKEN")),
        "AZURE_STORAGE_TOKEN",
        "AZURE_CLIENT_ID AZURE_TENANT_ID AZURE_CLIENT_SECRET",
        "AZURE_CLIENT_ID AZURE_TENANT_ID AZURE_FEDERATED_TOKEN_FILE",
        "AZURE_STORAGE_CLIENT_ID AZURE_STORAGE_TENANT_ID AZURE_STORAGE_CLIENT_SECRET",
        *("AZURE_MSI_ENDPOINT", "AZURE_IDENTITY_ENDPOINT"),
    ),
}
"""By URL scheme. Each entry lists variables that are enough together."""
_GCLOUD_LOGIN = ".config/gcloud/application_default_credentials.json"


def secret_values() -> list[str]:
    return [os.environ[name] for name in CLOUD_SECRETS if os.environ.get(name)]


def key_files() -> list[Path]:
    """The files that the variables for signing in name."""
    names = (name for ways in _WAYS_TO_SIGN_IN.values() for way in ways for name in way.split())
    return [Path(os.path.realpath(os.environ[name])) for name in names if os.path.isfile(os.environ.get(name, ""))]


def is_anonymous(scheme: str, env: Mapping[str, str]) -> bool:
    """Whether requests must go unsigned.

    With no credentials, obstore would ask the cloud's metadata address for some. On a laptop that is a long wait, and
    on a cloud machine it uses a role that nobody chose. It happens only if a variable names that address.
    """
    if scheme == "gs" and env.get("HOME") and Path(env["HOME"], _GCLOUD_LOGIN).is_file():
        return False
    if scheme == "az" and env.get("AZURE_USE_AZURE_CLI", "").lower() == "true":
        return False
    return not any(all(env.get(name) for name in way.split()) for way in _WAYS_TO_SIGN_IN[scheme])


def external_account(env: Mapping[str, str]) -> Callable[[], object] | None:
    """A source of tokens for the one kind of key file that obstore cannot read. GitHub's OIDC login writes it."""
    if not (file := env.get("GOOGLE_APPLICATION_CREDENTIALS")):
        return None
    key = json.loads(Path(file).read_bytes())
    if key.get("type") != "external_account":
        return None
    from google.auth.identity_pool import Credentials
    from obstore.auth.google import GoogleCredentialProvider

    scopes = ["https://www.googleapis.com/auth/cloud-platform"]
    return GoogleCredentialProvider(Credentials.from_info(key, scopes=scopes))  # type: ignore[no-untyped-call]
