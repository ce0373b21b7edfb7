"""Where the host has what a step's container sees."""

import posixpath
from functools import cached_property
from pathlib import Path, PurePosixPath

from pipeline.common.locations import ROOT
from pipeline.execution.workspaces.workspace import Workspace
from pipeline.model.inputs import StepInputs
from pipeline.storage.files import walk


class HostView:
    def __init__(self, workspace: Workspace, inputs: StepInputs) -> None:
        self._workspace, self._inputs, self._checkout = workspace, inputs, workspace.run.checkout
        self._root = PurePosixPath(ROOT) if workspace.in_container else workspace.root.resolve()
        self._own_files = inputs.files.keys() & workspace.run.plan.project.files.keys()  # An sdist holds more.
        self._copy = workspace.root / inputs.src

    def places(self, path: str) -> list[Path]:
        """The project's own files are in the checkout. A folder in which the build generated more is in two places."""
        if not PurePosixPath(path).is_relative_to(self._root):
            return [Path(path)]  # Only on the host, where nothing was copied.
        relative = PurePosixPath(path).relative_to(self._root)
        if relative.is_relative_to(self._inputs.src):
            name = str(relative.relative_to(self._inputs.src))
            if name in self._own_files:
                return [self._checkout / name]
            if name in self._own_folders:
                places = [self._checkout / name, self._copy / name]
                return places if name in self._with_generated_files else places[:1]
        for mount in self._workspace.template.mounts:
            if relative.is_relative_to(mount.target):
                return [mount.source / relative.relative_to(mount.target)]
        return [self._workspace.root / relative]

    def generated_beside(self, file: str) -> list[Path]:
        """`#include "config.h"` looks in the file's own folder first, and the build may have written it there."""
        return self.places(posixpath.dirname(file))[1:]

    @cached_property
    def _own_folders(self) -> set[str]:
        return {str(parent) for path in self._own_files for parent in PurePosixPath(path).parents}

    @cached_property
    def _with_generated_files(self) -> set[str]:
        generated = (path for path, _ in walk(self._copy) if path not in self._own_files)
        return {str(parent) for path in generated for parent in PurePosixPath(path).parents}
