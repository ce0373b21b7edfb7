"""The project's own switches for GPU code, for building from source, and for a portable build."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from pipeline.scaffold.cmake import Command, is_on
from pipeline.scaffold.conditions import Conditions
from pipeline.scaffold.notes import Notes
from pipeline.scaffold.package import Package
from pipeline.scaffold.python_source import top_level_imports

Purpose = Literal["GPU code", "native code", "a build from source", "a portable build"]
_NEGATIVE = re.compile(r"(^|_)(NO|SKIP|DISABLE|WITHOUT)_|PORTABLE")
_CUDA = re.compile(r"(?!.*(ONLY|TEST|STATIC|DEBUG))(\w+_)?CUDA(_EXT\w*|_OPS|_KERNELS)?")
_FROM_SOURCE = re.compile(r"FORCE_BUILD$|FROM_SOURCE$|(NO|SKIP|DISABLE)_PREBUILT")
_NATIVE = re.compile(r"(^|_)(NATIVE(_ARCH|_OPT\w*|_CPU)?|PORTABLE(_BUILD)?)$")
_NEEDS_CUDA = re.compile(
    r"[\w.]*CUDAExtension\(|if (not )?[\w.]*(CUDA_HOME( is None)?|cuda\.is_available\(\)):\s+raise"
)
_WORTH_LISTING = re.compile(r"CUDA|GPU|BACKEND|NATIVE|PREBUILT|FORCE|ARCH$|AVX|SSE\d|SIMD|COMPILER_ARGS")


@dataclass(frozen=True)
class Switch:
    tool: Literal["env", "cmake", "meson"]
    name: str
    value: str
    default: str
    purpose: Purpose | None = None


def read_switches(package: Package, cmake: list[Command], has_cuda: bool, notes: Notes) -> list[Switch]:
    """Those to set. The others that may matter are listed."""
    tools = {"env", {"scikit_build_core": "cmake", "mesonpy": "meson"}.get(package.backend)}
    found = [*_of_scripts(package), *_of_cmake(cmake), *_of_meson(package)]
    build_files = [*package.scripts, *package.files.named("CMakeLists.txt", ".cmake", "meson.build")]
    # Without that flag, `NO_NATIVE` would mean "no native code".
    is_tuned = any(re.search(rb"-m(arch|cpu)=native", package.files.source(path)) for path in build_files)
    needless = {None, None if has_cuda else "GPU code", None if is_tuned else "a portable build"}
    usable = [
        item for item in found if item.purpose not in needless and item.tool in tools and item.name != "FORCE_CUDA"
    ]
    chosen = {switch.name: switch for switch in reversed(usable)}
    if len(for_gpu := [name for name in chosen if chosen[name].purpose == "GPU code"]) > 1:
        main = min(filter(_CUDA.fullmatch, for_gpu), key=len, default=None)  # The others are for optional parts.
        chosen = {name: switch for name, switch in chosen.items() if name == main or name not in for_gpu}
    for tool, where in (("env", "variables"), ("cmake", "CMake options"), ("meson", "Meson options")):
        matter = [item for item in found if item.purpose or tool == "env" or _WORTH_LISTING.search(item.name.upper())]
        if names := sorted({item.name for item in matter if item.tool == tool} - {*chosen, "FORCE_CUDA"}):
            notes.add(f"the build's {where}", ", ".join(names), "left at their defaults", whole=True)
    return list(chosen.values())


def _by_name(name: str, default: bool | None) -> tuple[Purpose | None, bool]:
    """What a yes-or-no switch is for, and the value to give it. It has no purpose if its default is right."""
    negative = bool(_NEGATIVE.search(name := name.upper()))
    if _NATIVE.search(name) and default != negative:
        return "a portable build", negative
    if _CUDA.fullmatch(name) and not negative:
        return "GPU code", True
    if _FROM_SOURCE.search(name) and not default:
        return "a build from source", True
    return None, True


def _of_scripts(package: Package) -> Iterator[Switch]:
    downloads = bool(top_level_imports(list(package.scripts.values())) & {"urllib", "requests", "httpx"})
    for tree in package.scripts.values():
        conditions = Conditions(tree)
        for node in (node for node in ast.walk(tree) if isinstance(node, ast.If)):
            for branch, taken in ((node.body, True), (node.orelse, False)):
                code = "\n".join(map(ast.unparse, branch))
                if re.search(r"-m(arch|cpu)=native", code) and ".remove(" not in code:
                    for name, value in list(conditions.settings(node.test, not taken))[:1]:
                        yield Switch("env", name, value, "", "a portable build")
                elif re.search(r"\.cu\b|CUDAExtension\(", code):
                    for name, value in conditions.settings(node.test, taken):
                        yield Switch("env", name, value, "", "GPU code")
                elif 0 < code.count("Extension(") == ast.unparse(tree).count("Extension("):
                    for name, value in list(conditions.settings(node.test, taken))[:1]:
                        yield Switch("env", name, value, "", "native code")
        for name, default, words in conditions.variables():
            purpose, wanted = _by_name(name, is_on(default))
            value = next((word for word in words if is_on(word) == wanted), "1" if wanted else "0")
            if "cuda" in words:
                purpose, value = "GPU code", "cuda"
            yield Switch("env", name, value, default, purpose if downloads or not _FROM_SOURCE.search(name) else None)


def _of_cmake(commands: list[Command]) -> Iterator[Switch]:
    for command in commands:
        name, *rest = command.words
        yield from (Switch("env", found, "", "") for found in re.findall(r"ENV\{(\w+)\}", " ".join(command.words)))
        if command.name == "option" or (command.name == "set" and rest[1:3] == ["CACHE", "BOOL"] and len(rest) < 5):
            default = [*rest, "OFF", "OFF"][1 if command.name == "option" else 0]
            purpose, wanted = _by_name(name, is_on(default))
            yield Switch("cmake", name, "ON" if wanted else "OFF", "OFF", purpose)
        elif command.name == "set" and rest[1:3] == ["CACHE", "STRING"]:
            choice = re.search(r"BACKEND$|DEVICE$", name) and re.search(r"\bcuda\b|\bCUDA\b", " ".join(rest[3:]))
            yield Switch("cmake", name, choice[0] if choice else "", rest[0], "GPU code" if choice else None)


def _of_meson(package: Package) -> Iterator[Switch]:
    text = b"".join(map(package.files.source, ("meson.options", "meson_options.txt"))).decode(errors="replace")
    for name, rest in re.findall(r"(?ms)^option\s*\(\s*'([\w-]+)'(.*?)(?=^option|\Z)", text):
        off, on = ("disabled", "enabled") if "'feature'" in rest else ("false", "true")
        purpose, wanted = _by_name(name.replace("-", "_"), not re.search(rf"value\s*:\s*'?{off}", rest))
        is_yes_or_no = re.search("'(feature|boolean)'", rest)
        yield Switch("meson", name, on if wanted else off, off, purpose if is_yes_or_no else None)


def needs_cuda(package: Package, cmake: list[Command]) -> bool:
    """Whether the build uses CUDA whatever the machine has."""
    if package.backend == "scikit_build_core":
        always = "\n".join(" ".join([command.name, *command.words]) for command in cmake if command.always)
        return bool(re.search(r"(?m)^(project|enable_language) (.* )?CUDA( |$)|^find_package CUDA.* REQUIRED", always))
    if package.backend == "mesonpy":
        return bool(re.search(rb"(?m)^project\s*\([^:]*'cuda'", package.files.source("meson.build")))
    tree = package.scripts.get("setup.py", ast.Module([], []))
    run = (node for node in Conditions(tree).always_run(tree.body) if isinstance(node, ast.Call | ast.If))
    return any(_NEEDS_CUDA.match(ast.unparse(node)) for node in run)


def needs_hip(cmake: list[Command]) -> bool:
    """Whether CMake enables the language whatever the machine has."""
    return any(each.always and each.name in ("project", "enable_language") and "HIP" in each.words for each in cmake)
