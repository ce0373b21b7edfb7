"""Everything that goes into a new pipeline.toml."""

from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from pipeline.imaging.recipe import device_data
from pipeline.scaffold.building import BuildStep, add_settings, draft_build_step
from pipeline.scaffold.cibuildwheel import Cibuildwheel
from pipeline.scaffold.cmake import read_cmake
from pipeline.scaffold.fetches import Fetches, read_fetches
from pipeline.scaffold.files import Files, package_folder, table
from pipeline.scaffold.native import read_native
from pipeline.scaffold.notes import Notes
from pipeline.scaffold.package import DEFAULT_PYTHON, read_package
from pipeline.scaffold.pytorch import COMPONENTS, Torch, builds_against_torch, choose_torch
from pipeline.scaffold.requirements import name_of
from pipeline.scaffold.switches import Switch, needs_cuda, needs_hip, read_switches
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
    cpu: bool
    """False if the project cannot be built without a GPU toolkit."""
    cuda: Cuda | None
    rocm: bool
    switches: list[Switch]
    fetches: Fetches
    build: BuildStep
    test: TestStep | None
    notes: list[str]


def draft(root: Path, torch_version: Version | None) -> Draft:
    project, notes = Files(root), Notes()
    folder = package_folder(project)
    package = read_package(Files(root / folder) if folder else project)
    native, ci = read_native(project), Cibuildwheel(package, notes)
    for path in project.submodules:
        if not any((root / path).glob("*")):
            notes.add("a submodule", path, "it is empty. To fill it, run `git submodule update --init --recursive`")
    defines = table(package.files.pyproject, "tool", "scikit-build", "cmake", "define")
    cmake = read_cmake(package.files, {name: str(value) for name, value in defines.items()})
    cpu = not needs_cuda(package, cmake)
    has_cuda = native.has_cuda or not cpu
    if only_hip := needs_hip(cmake):
        cpu, has_cuda = False, not cpu
    switches = read_switches(package, cmake, has_cuda, notes)
    fetches = read_fetches(package.files, cmake, folder, notes)
    build = draft_build_step(project, package, native, ci, notes)
    add_settings(build, package.backend, switches, fetches)
    torch = None
    if torch_version or builds_against_torch(project, package):
        torch = choose_torch(project, package, torch_version, has_cuda, cpu)
    rocm = only_hip or (native.has_hip and not torch)
    if torch and (native.has_hip or only_hip):
        notes.add("HIP", "the sources", "a rocm target needs a `toolkit`, and the build of torch for that ROCm")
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
        cpu=cpu,
        cuda=Cuda(toolkit, components) if has_cuda else None,
        rocm=rocm,
        switches=switches,
        fetches=fetches,
        build=build,
        test=draft_test_step(project, package, ci, pinned, notes),
        notes=notes.lines,
    )
