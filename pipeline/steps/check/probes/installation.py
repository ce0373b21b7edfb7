"""Where an installed package has its modules, headers and libraries, and whether it can run here at all."""

import platform
import re
import sys
import zipfile
from fnmatch import fnmatchcase
from importlib.metadata import EntryPoint, PathDistribution
from pathlib import PurePosixPath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pipeline.common.errors import ConfigError
from pipeline.common.machine import architecture
from pipeline.model.runtime_type import runtime_type
from pipeline.steps.check import results
from pipeline.steps.check.formats.base import Library
from pipeline.steps.check.packages.model import Package, is_cmake_config
from pipeline.steps.check.probes.protocol import ProgramBuild
from pipeline.steps.check.settings import Abi, Consumer
from pipeline.steps.check.static import file_format, platforms

_MODULE = re.compile(r"(\w+)(?:/__init__)?(?:\.py|\.cpython-[^/]*\.so|\.abi3\.so)|(?!lib)(\w+)\.so")
_NAMED_LIKE_A_MODULE = re.compile(r"_\w+\.so|\w+\.(cpython-[^.]+|abi3)\.so")
_NOT_THE_PRODUCT = {"test", "tests", "testing", "docs", "examples", "benchmarks", "setup", "conftest", "noxfile"}


def skip_reason(package: Package, runtime: str, emulated: str | None) -> str | None:
    """Why none of the package's code can be run here."""
    if package.kind == "library":
        return "a single library is not a package that can be installed"
    system = "macos" if sys.platform == "darwin" and not runtime_type(runtime).in_container else "linux"
    machine = emulated or (architecture() if system == "linux" else platform.machine())
    tags = [platforms.parse(tag) for tag in package.metadata.platforms if tag != "any"]
    if tags and not any(tag and (tag.system, machine in tag.machines) == (system, True) for tag in tags):
        return f"it is for {package.metadata.platforms[0]}, and this is {machine} {system}"
    if package.libraries and not any(lib.system == system and machine in lib.machines for lib in package.libraries):
        return f"it is for {package.machine} {package.system}, and this is {machine} {system}"
    if others := package.metadata.conda_only():
        return f"only conda can install {results.few(others)}: install the package, and check the installed folder"
    return None


def python_of(package: Package) -> str | None:
    """The only Python version that can import the package, or None if there are several."""
    pythons = package.metadata.pythons or tuple(filter(None, map(file_format.extension_python, package.libraries)))
    return file_format.dotted(pythons[0]) if len(set(pythons)) == 1 else None


def interpreter(package: Package) -> str | None:
    """A package in a conda environment finds its libraries through that environment's own Python."""
    python = f"{package.prefix}/bin/python"
    return python if package.installed and package.prefix and (package.root / python).exists() else None


def site(package: Package) -> str:
    """The folder that belongs on sys.path, relative to the root."""
    if "__init__.py" in package.members:
        return ".."
    pattern = re.compile(r"(lib/python[^/]+/)?site-packages(?=/)")
    return next((match[0] for name in package.members if (match := pattern.match(name))), ".")


def modules(package: Package) -> list[str]:
    """Its top-level modules and packages."""
    folder = site(package)
    if folder == "..":
        return [package.root.name]
    if folder == "." and not package.metadata.name:
        return []
    names = (name.removeprefix(f"{folder}/") for name in package.members)
    found = {match[1] or match[2] for name in names if (match := _MODULE.fullmatch(name))}
    return sorted(name for name in found - _NOT_THE_PRODUCT if name.isidentifier() and not name.startswith("__"))


def extensions(package: Package) -> dict[str, Library]:
    """By module name. With those that are only named like a module, as the libraries of PyTorch operators are."""
    folder, found = site(package), {}
    if folder == "." and not package.metadata.name:
        return {}
    for library in package.own_libraries():
        path = f"{package.root.name}/{library.path}" if folder == ".." else library.path.removeprefix(f"{folder}/")
        parts = [*path.split("/")[:-1], library.name.partition(".")[0]]
        is_module = library in package.extensions or _NAMED_LIKE_A_MODULE.fullmatch(library.name)
        if is_module and all(part.isidentifier() for part in parts) and parts[0] not in _NOT_THE_PRODUCT:
            found[".".join(parts).removesuffix(".__init__")] = library
    return found


def entry_points(package: Package) -> list[EntryPoint]:
    names = [name for name in package.members if re.fullmatch(r"[^/]+\.dist-info/entry_points\.txt", name)]
    if package.kind != "wheel" or not names:
        return []
    with zipfile.ZipFile(package.path) as wheel:
        try:
            return list(PathDistribution(zipfile.Path(wheel, names[0]).parent).entry_points)  # type: ignore[arg-type]
        except (TypeError, ValueError):
            raise ConfigError(f"{package.path.name} has a corrupt {names[0]}") from None


def optional_requirements(package: Package) -> list[str]:
    names = {canonicalize_name(Requirement(line).name) for line in package.metadata.requires_dist}
    return sorted(names - package.metadata.requires.keys())


def build(package: Package, consumer: Consumer, abi: Abi | None, *, in_project: bool) -> ProgramBuild:
    """How to compile and link a program against the package."""
    folders = sorted(package.folders)
    include = [folder for glob in consumer.include for folder in _matching(glob, folders)]
    if package.installed and package.prefix:
        include += [f"{package.prefix}/{glob.removeprefix('**/')}" for glob in consumer.include]
    stems = {lib.path: lib.name[3:].partition(".")[0] for lib in package.own_libraries() if lib.name.startswith("lib")}
    linked = {stems[path]: path for glob in consumer.libraries for path in stems if fnmatchcase(stems[path], glob)}
    if in_project and consumer.libraries and not linked:
        raise ConfigError(
            f"consumer.libraries matches no library of {package.path.name}: {results.few(stems.values())}"
        )
    configs = (package.text(name) for name in package.members if is_cmake_config(name))
    stated = [found for text in configs for found in re.findall(r"(?:CXX_STANDARD |cxx_std_)([12]\d)\b", text)]
    flags = [f"-std=gnu++{max(['17', *stated])}", *consumer.flags]
    if abi:
        flags.append(f"-D_GLIBCXX_USE_CXX11_ABI={int(abi == 'cxx11')}")
    return ProgramBuild(in_project=in_project, include=include, libraries=list(linked.values()), flags=flags)


def _matching(glob: str, folders: list[str]) -> list[str]:
    """A plain path is kept as it is: it may be a dependency's, such as torch/include."""
    if not re.search(r"[*?[]", glob):
        return [glob]
    return sorted((folder for folder in folders if PurePosixPath(folder).match(glob.removeprefix("**/"))), key=len)
