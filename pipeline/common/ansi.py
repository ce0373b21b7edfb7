"""Removing terminal colour and cursor codes from a tool's output."""

import re


def strip_ansi(text: str) -> str:
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text)
