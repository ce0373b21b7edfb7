"""Fetching the Git LFS files that a step's checkout found missing: the host's side of `agent/lfs.py`."""

from collections.abc import Mapping, Sequence
from typing import Annotated

import msgspec

from pipeline.agent.lfs import MISSING
from pipeline.common.errors import ConfigError, MachineError
from pipeline.common.wording import first_few
from pipeline.execution.workspaces.workspace import Workspace
from pipeline.model.plan import Repository
from pipeline.sources.mirrors import Mirror
from pipeline.storage.files import read_inside

_SKIP = "GIT_LFS_SKIP_SMUDGE"


class _Missing(msgspec.Struct):
    folder: str
    repository: str
    path: str
    oid: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]


def is_wanted(env: Mapping[str, str]) -> bool:
    """A step opts out with the variable of Git LFS itself."""
    return env.get(_SKIP, "").lower() not in ("1", "true", "on", "yes", "t")


def complete(workspace: Workspace, sources: Mapping[str, Sequence[Repository]], spec: Mapping[str, object]) -> None:
    """Call it after the checkout, with the same `spec`."""
    if not (missing := _missing(workspace)):
        return
    try:
        for name, repositories in sources.items():
            for each in repositories:
                own = (f"sources/{name}", each.path)
                if oids := [file.oid for file in missing if (file.folder, file.repository) == own]:
                    Mirror(each.url, workspace.run.store, workspace.task.progress).fetch_lfs(each.commit, oids)
    except (ConfigError, MachineError) as error:
        raise type(error)(_explained(missing, str(error))) from None
    workspace.call("lfs", "fill_in", spec, "copying the Git LFS files")
    if missing := _missing(workspace):
        raise ConfigError(_explained(missing, "the upstream did not supply it"))


def _missing(workspace: Workspace) -> list[_Missing]:
    return msgspec.json.decode(read_inside(workspace.root, workspace.root / MISSING), type=list[_Missing])


def _explained(missing: Sequence[_Missing], cause: str) -> str:
    files = first_few([f"{file.folder.removeprefix('sources/')}/{file.path}" for file in missing])
    return f'it lacks the Git LFS content of {files}: {cause}\nIf the step can do without, set env.{_SKIP} = "1".'
