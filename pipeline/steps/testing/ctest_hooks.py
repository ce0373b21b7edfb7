"""A project's `CTEST_CUSTOM_PRE_TEST` and `CTEST_CUSTOM_POST_TEST` commands.

ctest would run them in our folder for its process, mix their output into its list of tests, and report their failure
with the same exit code as a failed test. So each is started by a script that keeps its output and notes its failure.
"""

from pathlib import Path

from pipeline.steps.context import StepContext
from pipeline.storage.files import read_inside

_SCRIPT = """\
(cd "$PIPELINE_CMAKE_BUILD" && exec "$@") >>hooks.log 2>&1 && exit
echo "$*" >hook-failed
exit 1
"""
_WRAP = """\
list(TRANSFORM CTEST_CUSTOM_PRE_TEST PREPEND "sh hook.sh ")
list(TRANSFORM CTEST_CUSTOM_POST_TEST PREPEND "sh hook.sh ")
"""
_NO_POST_TEST = "unset(CTEST_CUSTOM_POST_TEST)\n"


def wrap(custom_file: Path, *, listing: bool) -> None:
    """Write a file that includes the build's file of that name. A listing keeps PRE_TEST, which may build the tests."""
    custom_file.with_name("hook.sh").write_text(_SCRIPT)
    include = f'include("$ENV{{PIPELINE_CMAKE_BUILD}}/{custom_file.name}")\n'
    custom_file.write_text(include + _WRAP + (_NO_POST_TEST if listing else ""))


def failure(context: StepContext, folder: Path) -> str:
    """Log what the commands printed, and say which one failed, if any did."""
    if printed := _read(context, folder / "hooks.log"):
        context.log(printed)
    command = _read(context, folder / "hook-failed").strip()
    return command and f"a command that ctest runs before or after the tests failed: {command}"


def _read(context: StepContext, path: Path) -> str:
    if not path.exists():
        return ""
    return read_inside(context.root, path).decode(errors="replace")
