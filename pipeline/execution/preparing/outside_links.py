"""Without a container, a symbolic link can lead a build to a file that neither a commit nor the cache key covers."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from pipeline.common.errors import ConfigError
from pipeline.execution.workspaces.workspace import Workspace
from pipeline.model.inputs import StepInputs
from pipeline.storage.files import walk


def refuse(workspace: Workspace, inputs: StepInputs) -> None:
    """Call it when the step's files are in place. Tests, checks and shells make nothing that is shipped."""
    step = inputs.settings
    if workspace.in_container or step.RUNS_TESTS or step.CHECKS_FILES or step.INTERACTIVE:
        return
    given = [path.resolve() for path in (workspace.root, *(mount.source for mount in workspace.template.mounts))]
    for link in _links(workspace.root, inputs):
        target = Path(os.path.realpath(workspace.root / link))
        if (os.path.isfile(target) or os.path.isdir(target)) and not any(map(target.is_relative_to, given)):
            raise ConfigError(
                f"the symbolic link {link} leads to {target}, which is not among the step's inputs. "
                "Remove the link, leave it out with `inputs`, or give the step its target in `mounts`."
            )


def _links(root: Path, inputs: StepInputs) -> Iterator[str]:
    """Those of the project and its sources, relative to the workspace. What a step has made is not looked at."""
    yield from (f"{inputs.src}/{path}" for path, entry in inputs.files.items() if entry.kind == "link")
    made = {f"sources/{name}/{path}" for name, tree in inputs.generated.items() for path in tree} | {*inputs.kept}
    if inputs.commits:
        found = walk(root / "sources", lambda path: f"sources/{path}" in made)
        yield from (f"sources/{path}" for path, status in found if stat.S_ISLNK(status.st_mode))
