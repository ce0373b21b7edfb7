"""What a kind tells a shell that opens in the place of its step.

A kind's module may have `main_command(context, leaving: ExitStack) -> MainCommand`, which does all that the step does
before that command. One that runs tests may have `tests_script(settings) -> str`, for `pipeline develop`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class MainCommand:
    script: str
    """Bash, which gets the user's arguments in "$@"."""
    workdir: Path
    env: Mapping[str, str] = field(default_factory=dict)
    startup: Sequence[str] = ()
    """Lines of bash for the shell itself."""
