"""Choosing the reporter for where the output goes: GitHub Actions, a terminal or a pipe."""

import os
import sys

from pipeline.reports.base import Reporter
from pipeline.reports.console import PlainConsole


def open_console() -> Reporter:
    if os.environ.get("GITHUB_ACTIONS") == "true":
        from pipeline.reports.github import GitHubConsole

        return GitHubConsole()
    if sys.stdout.isatty() and os.environ.get("TERM") != "dumb":
        from pipeline.reports.terminal import TerminalConsole

        return TerminalConsole()
    return PlainConsole()
