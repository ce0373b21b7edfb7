"""For a project that builds against PyTorch: its version, its CUDA toolkit, and a CPU build of it."""

import os
import re
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pipeline.common.errors import ConfigError, MachineError
from pipeline.common.masking import without_credentials
from pipeline.imaging.recipe import device_data
from pipeline.scaffold.files import NOT_BUILT, VENDOR_FOLDERS, Files
from pipeline.scaffold.index import Indexes
from pipeline.scaffold.package import Package
from pipeline.scaffold.python_source import top_level_imports
from pipeline.scaffold.requirements import applies, name_of

COMPONENTS = ("cublas", "cusolver", "cusparse")
"""ATen's CUDA headers include theirs."""
_CPU_INDEX = "https://download.pytorch.org/whl/cpu"
_RUNTIME = re.compile(r"cuda-toolkit|nvidia-cuda-runtime(-cu\d+)?")


@dataclass(frozen=True)
class Torch:
    version: str
    chosen_because: str
    cpu: str
    """The cpu target's requirement."""
    cpu_index: str | None
    cpu_gets_cuda: bool
    cuda: str | None
    """The cuda target's requirement."""
    toolkit: str | None


def builds_against_torch(project: Files, package: Package) -> bool:
    cmake = project.named("CMakeLists.txt", ".cmake", outside=(*NOT_BUILT, *VENDOR_FOLDERS))
    scripts = [tree for path, tree in package.scripts.items() if not path.endswith("__init__.py")]
    if "torch" in map(name_of, [*package.build_requires, *package.setup_requires]):
        return True
    finds_torch = any(re.search(rb"(?im)^\s*find_package\s*\(\s*Torch\b", project.source(path)) for path in cmake)
    return finds_torch or "torch" in top_level_imports(scripts)


def choose_torch(project: Files, package: Package, given: Version | None, has_cuda: bool, for_cpu: bool) -> Torch:
    indexes = Indexes(package.python)
    offered = indexes.versions("torch")
    version, because = _version(project, package, given, offered, faults := list(indexes.faults))
    builds = [build for build in offered if Version(build.public) == Version(version.public)]
    cpu, cpu_index = next((build for build in builds if build.local == "cpu"), None), None
    if for_cpu and not cpu and (index := os.environ.get("PIPELINE_TORCH_CPU_INDEX", _CPU_INDEX)):
        cpu = next((b for b in indexes.versions("torch", index) if b == Version(f"{version.public}+cpu")), None)
        cpu_index = without_credentials(index) if cpu else None
    others = [
        build for build in builds if build.local != "cpu" and (version.local in (None, "cpu") or build == version)
    ]
    usual = max(others, default=None)
    if not (either := cpu or usual) or (has_cuda and not usual):
        what = f"{'a CUDA build of ' if cpu else ''}torch {version}"
        raise _not_found(what, package, [build for build in offered if build not in builds], faults)

    def pin(build: Version) -> str:
        """pip takes `2.13.0+cpu` for `==2.13.0`, and prefers it."""
        shadowed = not build.local and any(other.local for other in builds)
        return f"torch{'===' if shadowed else '=='}{build}"

    toolkit = _toolkit(indexes.requirements(pin(usual)), package.python) if usual and (has_cuda or not cpu) else None
    if has_cuda:
        _require_toolkit(version, toolkit)
    cpu_gets_cuda = for_cpu and not cpu and toolkit is not None
    return Torch(either.public, because, pin(either), cpu_index, cpu_gets_cuda, pin(usual) if usual else None, toolkit)


def _version(
    project: Files, package: Package, given: Version | None, offered: list[Version], faults: list[str]
) -> tuple[Version, str]:
    allowed = SpecifierSet()
    for requirement in (*package.build_requires, *package.setup_requires, *package.dependencies):
        if name_of(requirement) == "torch" and applies(requirement, package.python):
            allowed &= requirement.specifier
    if given:
        if not allowed.contains(given, prereleases=True):
            raise ConfigError(f"--torch {given}: the project asks for torch{allowed}")
        return given, "as --torch says"
    if (installed := _installed(project.root)) and allowed.contains(installed, prereleases=True):
        return installed if installed in offered else Version(installed.public), "the one that is installed"
    if newest := max(allowed.filter(Version(build.public) for build in offered), default=None):
        return newest, "the newest that the project allows"
    raise _not_found(f"torch{allowed}", package, offered, faults)


def _installed(root: Path) -> Version | None:
    """In the active environment, in one within the project, or else in the one that runs this program."""
    environments = [Path(os.environ[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if os.environ.get(name)]
    environments += sorted(file.parent for file in root.glob("*/pyvenv.cfg"))
    folders = [str(folder) for prefix in environments for folder in prefix.glob("lib/python*/site-packages")]
    found = next(iter(metadata.distributions(name="torch", path=[*folders, *sys.path])), None)
    return Version(found.version) if found else None


def _not_found(what: str, package: Package, offered: list[Version], faults: list[str]) -> Exception:
    message = f"pip's indexes and find-links have no wheel of {what} for Python {package.python} on Linux"
    if faults:
        return MachineError(f"{message}: {'; '.join(faults)}")
    newest = ", ".join(map(str, sorted(offered)[-6:]))
    return ConfigError(message + (f". Choose another version with --torch. The newest are {newest}" if newest else ""))


def _toolkit(requirements: list[str], python: str) -> str | None:
    """A CUDA build of torch pins the CUDA runtime that it was built for."""
    for line in requirements:
        if _RUNTIME.match(line.replace("_", "-")) and applies(requirement := Requirement(line), python):
            for specifier in requirement.specifier:
                if specifier.operator in ("==", "~=", ">="):
                    return ".".join(specifier.version.split(".")[:2])
    return None


def _require_toolkit(version: Version, toolkit: str | None) -> None:
    advice = "Choose another version with --torch"
    if toolkit is None:
        raise ConfigError(f"cannot tell which CUDA toolkit torch {version} needs: its metadata names none. {advice}")
    versions = sorted(entry.get("only", major) for major, entry in device_data("cuda")["toolkits"].items())
    if not any(f"{toolkit}.".startswith(f"{each}.") for each in versions):
        available = f"{', '.join(versions[:-1])} or {versions[-1]}"
        raise ConfigError(f"torch {version} is built for CUDA {toolkit}, and images have CUDA {available}. {advice}")
