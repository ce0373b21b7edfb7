"""Everything that goes into a new pipeline.toml."""

from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from pipeline.imaging.recipe import device_data
from pipeline.scaffold import known
from pipeline.scaffold.building import BuildStep, draft_build_step
from pipeline.scaffold.cibuildwheel import Cibuildwheel
from pipeline.scaffold.files import Files, package_folder
from pipeline.scaffold.native import read_native
from pipeline.scaffold.notes import Notes
from pipeline.scaffold.package import DEFAULT_PYTHON, read_package
from pipeline.scaffold.pytorch import COMPONENTS, Torch, builds_against_torch, choose_torch
from pipeline.scaffold.requirements import name_of
from pipeline.scaffold.testing import TestStep, draft_test_step


@dataclass(frozen=True)
class Cuda:
    toolkit: str
    components: list[str]


@dataclass(frozen=True)
class Draft:
    package_dir: str
    python: str | None
    """Only where the project does not allow the default."""
    pip: list[str]
    torch: Torch | None
    cuda: Cuda | None
    build: BuildStep
    test: TestStep | None
    system_libraries: list[str]
    """Those that the image's Debian packages provide, and the wheel does not carry."""
    notes: list[str]


def draft(root: Path, torch_version: Version | None) -> Draft:
    project, notes = Files(root), Notes()
    folder = package_folder(project)
    package = read_package(Files(root / folder) if folder else project)
    native, ci = read_native(project), Cibuildwheel(package, notes)
    build = draft_build_step(project, package, native, ci, notes)
    torch = None
    if torch_version or builds_against_torch(project, package):
        torch = choose_torch(project, package, torch_version, native.has_cuda)
    pinned = {"torch"} if torch else set()
    pip = [str(item) for item in build.pip if name_of(item) not in pinned]
    if torch and "numpy" not in map(name_of, build.pip):
        # Without NumPy, importing torch warns. Releases before 2.3 were compiled against NumPy 1.
        pip.append("numpy" if Version(torch.version) >= Version("2.3") else "numpy<2")
    toolkit = (torch and torch.toolkit) or device_data("cuda")["default-toolkit"]
    components = sorted({*native.components, *(COMPONENTS if torch else ())})
    return Draft(
        package_dir=folder,
        python=None if package.python == DEFAULT_PYTHON else package.python,
        pip=pip,
        torch=torch,
        cuda=Cuda(toolkit, components) if native.has_cuda else None,
        build=build,
        test=draft_test_step(project, package, ci, pinned, notes),
        system_libraries=[library for name in build.packages for library in known.LIBRARIES.get(name, ())],
        notes=notes.lines,
    )
