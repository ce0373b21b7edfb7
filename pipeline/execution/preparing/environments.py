"""The virtual environments in a step's workspace: one for the wheels that it installs, and its build requirements."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pipeline.execution.preparing import wheelhouse
from pipeline.execution.workspaces.workspace import Workspace
from pipeline.model.plan import Job
from pipeline.model.trees import Entry, Tree, digest_of
from pipeline.storage.files import real_folder, remove
from pipeline.storage.folders import fingerprint
from pipeline.storage.results import BuildRequirements


class Environments:
    def __init__(self, workspace: Workspace, job: Job, built: Tree) -> None:
        """`built` are the wheels of the steps that it installs, by their paths in the workspace."""
        self._workspace, self._job, self._built = workspace, job, built
        self._dependencies: Tree = {}
        self.required: list[BuildRequirements] = []

    def install(self, paths: Sequence[Path]) -> None:
        workspace, step, root = self._workspace, self._job.step, self._workspace.root
        if not paths:
            return remove(root / "venv")
        names = [str(path.relative_to(root)) if path.is_relative_to(root) else "" for path in paths]
        wheels = {
            name or f"wheelhouse/{path.name}": self._built.get(name)
            or Entry("file", workspace.run.store.add_file(path))
            for name, path in zip(names, paths, strict=True)
        }
        self._dependencies = wheelhouse.resolve(workspace.run, workspace.task, self._job, wheels).wheels
        wheels |= {f"wheelhouse/{name}": entry for name, entry in self._dependencies.items()}
        how = {"isolated": step.isolated(), "from_image": step.image_packages(), "extras": step.extras, "check": True}
        self._make("venv", wheels, how, "installing the wheels")

    def drop_isolated(self) -> None:
        """It holds every dependency again, and a check runs again mostly for a new wheel, which replaces it anyway."""
        if self._job.step.isolated():
            remove(self._workspace.root / "venv")

    def require(self, requirements: Sequence[str]) -> str:
        workspace, asked = self._workspace, tuple(dict.fromkeys(requirements))
        found, pins = wheelhouse.resolve(workspace.run, workspace.task, self._job, self._built, asked)
        if not self.required or pins != self.required[-1].pins:
            workspace.template = replace(workspace.template, environments=("venv",))
            if wheels := {f"wheelhouse/{n}": entry for n, entry in found.items() if self._dependencies.get(n) != entry}:
                folder = f"requirements/{len(self.required)}"  # One for each call, so that the next run can keep each.
                how = {"isolated": False, "from_image": (), "check": False, "above": bool(self._built)}
                self._make(folder, wheels, how, "installing the build requirements")
                workspace.template = replace(workspace.template, environments=("venv", folder))
        self.required.append(BuildRequirements(asked, pins))
        return digest_of(pins)

    def _make(self, folder: str, wheels: Tree, how: Mapping[str, object], doing: str) -> None:
        """An environment that holds these very wheels, untouched, is kept, and so are its headers' timestamps."""
        workspace = self._workspace
        venv = real_folder(workspace.root, posixpath.dirname(folder)) / posixpath.basename(folder)
        last_state = workspace.private / folder.replace("/", "-")

        def state() -> str:
            content = fingerprint(venv, lambda path: path.endswith("__pycache__"))
            return digest_of([wheels, workspace.template.image.id, how, content])

        if venv.is_symlink() or not last_state.exists() or last_state.read_text() != state():
            remove(venv)
            house = workspace.folder("wheelhouse")
            house.sync({p.removeprefix("wheelhouse/"): e for p, e in wheels.items() if p.startswith("wheelhouse/")})
            workspace.call("wheels", "install", {"folder": folder, "wheels": list(wheels), **how}, doing)
            remove(house.root)
            last_state.write_text(state())
