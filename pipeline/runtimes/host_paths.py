"""Translates a container's `/pipeline` to the workspace's real path, in a script, an argument or a variable."""

import re
from pathlib import Path

from pipeline.common.locations import ROOT

_ROOT = re.compile(rf"{ROOT}(?![\w.-])")
_START_OF_PATH = re.compile(
    r"""
    (?: (?: ^ | (?<!\\)[\s=:,;|&<>(\[{] )      # The start of a word, a value or an entry of a list,
        (?: ["']* (?: -[A-Za-z]+ | @ | file:// )  # perhaps with a prefix, as in -I/pipeline,
          | [bfr]{1,2}["'] | ` )?                 # or as a Python string, or a command in backquotes.
      | \$\{\w+ (?: :?[-+] | \#\#? )           # A default or a prefix in ${NAME:-...} or ${NAME#...}.
    )
    (?: \\?["'] )* \Z                          # Quotes do not start a word: "$A"/pipeline is one.
    """,
    re.VERBOSE,
)
_LOOK_BEHIND = 200


def on_host(text: str, workspace: Path) -> str:
    """Only a path that starts at the root is translated. `"$PIPELINE_SRC"/pipeline` is a folder of the project."""

    def translate(match: re.Match[str]) -> str:
        at = match.start()
        at_root = _START_OF_PATH.search(text, max(0, at - _LOOK_BEHIND), at)
        return str(workspace) if at_root and not text.startswith(str(workspace), at) else match[0]

    return _ROOT.sub(translate, text)
