"""The comment at the top of a workflow file. It says which project the file is for, and shows an edit by hand."""

import hashlib
import re
import shlex
from pathlib import Path

from pipeline.common.locations import CONFIG

FOLDER = Path(".github/workflows")
_MARK = "# Written by `pipeline workflow"
_ADVICE = "# Do not edit it. Change [ci] in the configuration, or its `template`, and run that again."
_ADVICE_WITHOUT_CHECKSUM = "# Change [ci] in the configuration and run that again: edits here are lost."
_CHECKSUM = re.compile(r"^# Checksum: (\w+)\n", re.MULTILINE)


def with_header(body: str, config: Path) -> str:
    """`config` is the project's pipeline.toml, from the top of the repository."""
    flag = "" if config == Path(CONFIG) else f" --config {shlex.quote(str(config))}"
    header = f"{_MARK}{flag}`.\n{_ADVICE}\n"
    return f"{header}# Checksum: {_checksum(header + body)}\n{body}"


def is_from_first_release(text: str) -> bool:
    """Those files have no checksum, so nothing can tell whether they were edited."""
    return text.startswith(_MARK) and text.splitlines()[1:2] == [_ADVICE_WITHOUT_CHECKSUM]


def reason_to_keep(found: str, wanted: str) -> str | None:
    """Why `found` must not be overwritten, as the rest of a sentence that starts with the file's name."""
    if not re.search(f"^{_MARK}", found, re.MULTILINE):
        return "was not written by this command. Name another file with --output"
    if not is_from_first_release(found) and _CHECKSUM.findall(found) != [_checksum(_CHECKSUM.sub("", found))]:
        return (
            "was edited by hand. To keep the edit, move it into a template: set `template` under [ci] to a file "
            'that starts with {% extends "workflow.yml.j2" %} and fills a block, such as before_build'
        )
    if (first := found.partition("\n")[0]) != wanted.partition("\n")[0]:
        command = first.removeprefix("# Written by ").removesuffix(".")
        return f"is another project's: it was written by {command}. Give this project a `name` under [ci]"
    return None


def _checksum(text: str) -> str:
    """Editors and hooks change the spaces at the end of a line or of the file. That is no edit."""
    return hashlib.sha256("\n".join(line.rstrip() for line in text.rstrip().splitlines()).encode()).hexdigest()[:16]
