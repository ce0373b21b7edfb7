"""Where a project and its noxfile are in their repository. A CI job starts in the repository's top folder."""

from dataclasses import dataclass
from pathlib import Path

from pipeline.model.project import Project
from pipeline.sources.snapshot import prefix_in_repository

NOXFILE = "noxfile.py"


@dataclass(frozen=True)
class RepositoryLayout:
    top: Path
    prefix: str
    noxfile: str | None
    """The nearest one from the project upwards, relative to `top`."""

    @property
    def nox(self) -> list[str]:
        return ["nox"] if self.noxfile in (None, NOXFILE) else ["nox", "-f", str(self.noxfile)]


def locate(project: Project) -> RepositoryLayout:
    prefix = prefix_in_repository(project.root) or ""
    folders = [project.root, *project.root.parents][: len(Path(prefix).parts) + 1]
    found = next((folder / NOXFILE for folder in folders if (folder / NOXFILE).is_file()), None)
    return RepositoryLayout(folders[-1], prefix, str(found.relative_to(folders[-1])) if found else None)
