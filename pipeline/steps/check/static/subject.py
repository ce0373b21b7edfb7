"""What a static check is given."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from pipeline.steps.check.packages.model import Package
from pipeline.steps.check.settings import CheckStep

_WINDOWS_FILES = (".pyd", ".dll", ".exe")


@dataclass(frozen=True, eq=False)
class Subject:
    package: Package
    settings: CheckStep
    """With the profile's and the target's values filled in."""
    python: str | None = None
    """The version that it must be for, such as 3.11."""
    neighbours: Sequence[Package] = ()
    """The other packages that were given, which may be among its dependencies."""

    @property
    def platforms(self) -> tuple[str, ...]:
        return (self.settings.platform_tag,) if self.settings.platform_tag else self.package.metadata.platforms

    @property
    def why_no_binaries(self) -> str:
        package = self.package
        if package.metadata.platforms == ("any",):
            return "it is a pure Python package, with no compiled code to check"
        if any(name.lower().endswith(_WINDOWS_FILES) for name in package.members):
            return "its binaries are for Windows, and only those for Linux and macOS can be checked"
        return "it holds no library or program for Linux or macOS"


def named_by(library: str, globs: Iterable[str]) -> str | None:
    """The first glob that matches a library's path or file name, in any case."""
    names = (library.lower(), library.lower().rpartition("/")[2])
    return next((glob for glob in globs if any(fnmatchcase(name, glob.lower()) for name in names)), None)
