"""Telling the values of the host's variables apart: plain switches, values that could be secret, and secrets.

Nothing can prove that a value is harmless, so only the forms below are stored. A form that is missing here costs no
more than that a replay takes the value from its own environment.
"""

import os
import re
from hashlib import sha256
from urllib.parse import unquote

from packaging.version import VERSION_PATTERN

from pipeline.common.masking import SHORTEST, credentials, is_named_secret, random_parts

_VALUE = (
    r"(?i:on|off|yes|no|true|false|none|auto|all|enabled?|disabled?|default|native|static|shared"
    r"|debug|release|relwithdebinfo|minsizerel|verbose|info|warn|warning|error"
    r"|cpu|cuda|musa|rocm|cu\d+|cxx11-abi|wheel|manywheel|conda|libtorch)"
    r"|\d{1,3}[a-z]?|(sm_|gfx|mp_)[0-9a-f]{2,4}|v?\d{1,4}(\.\d+)+[a-z0-9.]{,16}(\+[\w.]{,16})?"
)
"""A setting's usual words, a small number, a GPU architecture or a version."""
_SWITCH = re.compile(
    rf"{_VALUE}|-[a-zA-Z]|-(O|g|W|f|m|std=)[a-z0-9+=_-]*|-D[A-Z0-9_]+(=({_VALUE}))?|-[IL]/[\w./+-]*|-pthread|-rpath"
)
"""One of those, or a compiler's flag."""
_TEST_FILTER = re.compile(r"""(?<!\S)-[km] *("[^"]*"|'[^']*'|\S+)""")
_TOOL = re.compile(r"(CC|CXX|FC|LD|AR|NVCC|CUDA(HOST)?CXX|CMAKE_(GENERATOR|\w+_COMPILER(_LAUNCHER)?))=[\w+./ -]+")
_PATHS = re.compile(r"/[\w.+/-]*(:/[\w.+/-]*)*")
_PARAMETER = re.compile(r"[?&]([\w.-]+)=([\w%+/=.~-]+)")
_HASH = re.compile(r"(?i).*=([0-9a-f]{40}|[0-9a-f]{64})|.*(md5|sha\d*|hash|sum|digest|commit|rev|ref)=[0-9a-f]+")
"""A parameter whose value has the length of a commit's id or a SHA-256, or whose name says that it is a hash."""


def _is_version(value: str) -> bool:
    """By PEP 440. A number alone may be a key."""
    return "." in value and re.fullmatch(VERSION_PATTERN, value, re.VERBOSE | re.IGNORECASE) is not None


def _token_parts(value: str) -> list[str]:
    """What looks generated, except a version, a short commit id, a time, and a short label beside a version."""
    shortest = 16 if re.search(r"\d\.\d", value) else 0
    parts = [] if _is_version(value) else [part for part in random_parts(value) if len(part) >= shortest]
    return [part for part in parts if not re.fullmatch(r"(g|git)?[0-9a-f]{,12}|\d{8}T\d{6}Z", part)]


def is_plain(name: str, value: str) -> bool:
    """Whether it may be stored. No secret is shorter than SHORTEST, or is the path of a file."""
    if all(path.startswith("/") and os.path.exists(path) for path in value.split(":")):
        return True
    words = re.findall(r"[^\s,;]+", _TEST_FILTER.sub("", value) if name == "PYTEST_ADDOPTS" else value)
    if is_named_secret(name):
        return len(value) < SHORTEST and all(map(_SWITCH.fullmatch, words))
    if _PATHS.fullmatch(value) or _TOOL.fullmatch(f"{name}={value}"):
        return not _token_parts(value)
    are_switches = all(map(_SWITCH.fullmatch, words)) and all(len(part) < 16 for part in random_parts(value))
    return len(value) < SHORTEST or are_switches or _is_version(value)


def secrets_in(name: str, value: str) -> list[str]:
    """The parts of a value that no file may take off the machine. Other values are what builds put into their files."""
    if is_named_secret(name, value):
        return [value] if len(value) >= SHORTEST else []
    if (parts := _token_parts(value)) and re.fullmatch(r"\w[\w+/=.~-]*", value):
        parts.append(value)
    return [*secrets_in_urls(value), *parts]


def secrets_in_urls(text: str) -> list[str]:
    """Passwords, and the tokens and signatures among the parameters."""

    def is_token(name: str, value: str) -> bool:
        if is_named_secret(name) or name.lower().endswith(("key", "auth", "sig", "signature")):
            return bool(random_parts(value))
        return not _HASH.fullmatch(f"{name}={value}") and any(len(part) > 11 for part in _token_parts(unquote(value)))

    parameters = (value for name, value in _PARAMETER.findall(text) if is_token(name, value))
    return [*credentials(text), *(form for value in parameters for form in (value, unquote(value)))]


def fingerprint(name: str, value: str) -> str:
    """Enough to tell that a value differs, and too short to confirm a guess at it."""
    return sha256(os.fsencode(f"{name}={value}")).hexdigest()[:4]
