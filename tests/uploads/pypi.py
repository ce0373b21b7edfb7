"""Stand-ins for PyPI with trusted publishing, for GitHub's identity tokens, and for Sigstore's signer."""

import email
import hashlib
import ssl
import subprocess
import time
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

from tests.support.stand_ins import answering, only_loopback

REFUSAL = "<html>\n<head>\n<title>400 Bad</title>\n</head>\n<body>\n<h1>Sorry</h1>\n\n\n%s<br/>\n\n\n</body>\n</html>"


class PyPI:
    def __init__(self):
        self.url, self.uploads, self.earlier, self.refusals = "", {}, [], {}

    def answer(self, request):
        url = urlsplit(request.path)
        match url.path:
            case "/identity":
                return 200, {"value": _identity(parse_qs(url.query)["audience"][0])}
            case "/_/oidc/audience":
                return 200, {"audience": "pypi"}
            case "/_/oidc/mint-token":
                return 200, {"success": True, "token": "made-up-minted-token"}
            case "/legacy/":
                return self._upload(request)
            case "/simple/a/" if "json" in request.headers["Accept"]:
                return 200, {"files": self.earlier}
            case "/simple/a/":
                hashes = {name: hashlib.sha256(form["content"]).hexdigest() for name, form in self.uploads.items()}
                return 200, "".join(f'<a href="{name}#sha256={each}"></a>' for name, each in hashes.items()).encode()
        return 404, b""

    def _upload(self, request):
        head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
        parts = email.message_from_bytes(head + request.body).get_payload()
        form = {each.get_param("name", header="content-disposition"): each.get_payload(decode=True) for each in parts}
        (name,) = filter(None, (each.get_filename() for each in parts))
        if name in self.refusals:
            return 400, (REFUSAL % self.refusals.pop(name)).encode()
        self.uploads[name] = form | {"login": request.headers["Authorization"]}
        return 200, b"OK"


def _identity(audience):
    import jwt

    now = int(time.time())
    return jwt.encode({"aud": audience, "sub": "demo", "iss": "made-up", "iat": now, "exp": now + 600}, "k" * 32)


@contextmanager
def stand_in(folder, monkeypatch):
    """twine takes it for PyPI, here and in the processes that start from here."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=stand-in -days 1"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*make.split(), *names, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    pypi = PyPI()
    with answering(pypi.answer, tls) as pypi.url:
        # Python goes on after an exception in sitecustomize, and would then use the real addresses.
        start = f"from {__name__} import start_process; start_process({pypi.url!r})"
        (folder / "sitecustomize.py").write_text(f"try: {start}\nexcept BaseException: import os; os._exit(99)\n")
        monkeypatch.setenv("PYTHONPATH", f"{folder}:{__file__.rsplit('/', 3)[0]}")
        for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
            monkeypatch.setenv(name, str(certificate))
        monkeypatch.setattr("twine.utils.DEFAULT_REPOSITORY", f"{pypi.url}/legacy/")
        yield pypi


def start_process(url):
    import sys

    import twine.utils

    only_loopback(setattr)
    twine.utils.DEFAULT_REPOSITORY = f"{url}/legacy/"
    if "pypi_attestations" in sys.orig_argv:
        from sigstore.models import ClientTrustConfig
        from sigstore.sign import SigningContext

        signing = SimpleNamespace(signer=lambda *_, **__: nullcontext(SimpleNamespace(sign_dsse=_sign)))
        ClientTrustConfig.production = SimpleNamespace
        SigningContext.from_trust_config = lambda config: signing


def _sign(statement):
    """The library's own statement, in an envelope with a made-up signature, certificate and log entry."""
    envelope = SimpleNamespace(payload=statement._contents, signatures=[SimpleNamespace(sig=b"made up")])
    return SimpleNamespace(
        signing_certificate=SimpleNamespace(public_bytes=lambda encoding: b"made up"),
        log_entry=SimpleNamespace(_inner=SimpleNamespace(to_dict=lambda: {"logIndex": "1"})),
        _inner=SimpleNamespace(dsse_envelope=envelope),
    )
