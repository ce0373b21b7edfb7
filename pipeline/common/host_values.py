"""Telling the values of the host's variables apart: plain switches, values that could be secret, and secrets.

Nothing can prove that a value is harmless, so only the forms below are stored. A form that is missing here costs no
more than that a replay takes the value from its own environment.
"""

import os
import re
from hashlib import sha256
from urllib.parse import unquote

from pipeline.common.masking import SHORTEST, credentials, random_parts

_VALUE = (
    r"(?i:on|off|yes|no|true|false|none|auto|all|enabled?|disabled?|default|native|static|shared"
    r"|debug|release|relwithdebinfo|minsizerel|verbose|info|warn|warning|error)"
    r"|\d{1,3}[a-z]?|(sm_|gfx|mp_)[0-9a-f]{2,4}|v?\d{1,4}(\.\d+)+[a-z0-9.]{,16}(\+[\w.]{,16})?"
)
"""A setting's usual words, a small number, a GPU architecture or a version."""
_SWITCH = re.compile(
    rf"{_VALUE}|-[a-zA-Z]|-(O|g|W|f|m|std=)[a-z0-9+=_-]*|-D[A-Z0-9_]+(=({_VALUE}))?|-[IL]/[\w./+-]*|-pthread|-rpath"
)
"""One of those, or a compiler's flag."""
_TEST_FILTER = re.compile(r"""(?<!\S)-[km] *("[^"]*"|'[^']*'|\S+)""")
_NAME_OF_A_SECRET = re.compile(
    r"(?i).*(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|(API|ACCESS|PRIVATE|SECRET)_?KEY|_(AUTH|PASS|PIN))"
)
_SECRET_PARAMETER = re.compile(
    r"(?i)[?&][\w-]*(?:token|secret|password|credential|key|auth|sig|signature)=([\w%+/=.~-]+)"
)


def is_plain(name: str, value: str) -> bool:
    """Whether it may be stored. No secret is shorter than SHORTEST, or is the path of a file."""
    if all(path.startswith("/") and os.path.exists(path) for path in value.split(":")):
        return True
    words = re.findall(r"[^\s,;]+", _TEST_FILTER.sub("", value) if name == "PYTEST_ADDOPTS" else value)
    if _NAME_OF_A_SECRET.fullmatch(name):
        return len(value) < SHORTEST and all(map(_SWITCH.fullmatch, words))
    are_switches = all(map(_SWITCH.fullmatch, words)) and all(len(part) < 16 for part in random_parts(value))
    return len(value) < SHORTEST or are_switches


def secrets_in(name: str, value: str) -> list[str]:
    """The parts of a value that no file may take off the machine. Other values are what builds put into their files."""
    if _NAME_OF_A_SECRET.fullmatch(name):
        return [value] if len(value) >= SHORTEST else []
    if (parts := random_parts(value)) and re.fullmatch(r"\w[\w+/=.~-]*", value):
        parts.append(value)
    return [*secrets_in_urls(value), *parts]


def secrets_in_urls(text: str) -> list[str]:
    """Passwords, and the tokens and signatures among the parameters."""
    parameters = (value for value in _SECRET_PARAMETER.findall(text) if random_parts(value))
    return [*credentials(text), *(form for value in parameters for form in (value, unquote(value)))]


def fingerprint(name: str, value: str) -> str:
    """Enough to tell that a value differs, and too short to confirm a guess at it."""
    return sha256(os.fsencode(f"{name}={value}")).hexdigest()[:4]
