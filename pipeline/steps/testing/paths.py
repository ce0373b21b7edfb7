"""Converting paths that tools print in a container to paths in the project."""

import posixpath
from pathlib import PurePosixPath

from pipeline.common.locations import ROOT
from pipeline.steps.context import StepContext


def in_workspace(context: StepContext, path: str) -> str | None:
    """An absolute path, relative to the workspace of whichever step printed it."""
    root = PurePosixPath(ROOT) if context.in_container else context.root
    parts = PurePosixPath(posixpath.normpath(path)).parts
    depth = len(root.parts)
    # On the host each step has a workspace of its own, and all lie equally deep.
    return "/".join(parts[depth:]) if parts[:2] == root.parts[:2] else None


def in_project(context: StepContext, path: str) -> str | None:
    """The project's file that a path names. A relative path starts in the step's workdir."""
    below = (
        in_workspace(context, path) if path.startswith("/") else posixpath.normpath(f"{context.inputs.workdir}/{path}")
    )
    file = (below or "").removeprefix(f"{context.inputs.src}/")
    return file if file != below and file in context.project_paths else None
