"""The commands that CMake can reach in a Linux build with the default options."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass

from pipeline.scaffold.files import Files

_QUOTED = r'"(?:\\.|[^"\\])*+"'
_COMMENT = re.compile(rf"({_QUOTED})|#\[(=*)\[.*?\]\2\]|#[^\n]*", re.DOTALL)
_COMMAND = re.compile(rf'^[ \t]*(\w+)\s*\(((?:{_QUOTED}|[^()"]|\([^()]*+\))*+)\)', re.DOTALL | re.MULTILINE)
_PLATFORM = dict.fromkeys(("WIN32", "MSVC", "APPLE", "ANDROID", "EMSCRIPTEN"), "OFF") | {"UNIX": "ON"}


@dataclass(frozen=True)
class Command:
    path: str
    name: str
    words: list[str]
    always: bool
    """No condition of unknown value encloses it."""


def is_on(value: str) -> bool | None:
    return None if "${" in value else value.upper() not in ("", "0", "OFF", "NO", "FALSE", "N")


def _takes_last_branch(conditions: list[bool | None]) -> bool | None:
    """None if that is unknown, as it is for a condition."""
    if True in conditions[:-1] or conditions[-1] is False:
        return False
    return None if None in conditions else True


def read_cmake(files: Files, given: dict[str, str]) -> list[Command]:
    """`given` are the variables that the build backend defines."""
    values, seen = _PLATFORM | given, set()

    def holds(words: list[str]) -> bool | None:
        if len(words) == 2 and words[0] == "NOT":
            return None if (inner := holds(words[1:])) is None else not inner
        if "AND" in words and "OR" not in words:
            parts = {holds(part.split()) for part in " ".join(words).split(" AND ")}
            return False if False in parts else None if None in parts else True
        return is_on(values[words[0]]) if len(words) == 1 and words[0] in values else None

    def walk(path: str, folder: str, outer: list[bool | None]) -> Iterator[Command]:
        seen.add(path)
        text = _COMMENT.sub(lambda match: match[1] or "", files.source(path).decode("utf-8-sig", errors="replace"))
        blocks: list[list[bool | None]] = []  # For each open block, the conditions of its branches so far.
        for spelled, arguments in _COMMAND.findall(text):
            here = {"CMAKE_CURRENT_LIST_DIR": posixpath.dirname(f"/{path}"), "CMAKE_CURRENT_SOURCE_DIR": f"/{folder}"}
            known = values | here | {"CMAKE_SOURCE_DIR": "/", "PROJECT_SOURCE_DIR": "/"}
            for variable in re.findall(r"\$\{(\w+)\}", arguments):
                arguments = arguments.replace(f"${{{variable}}}", known.get(variable, f"${{{variable}}}"))
            name, words = spelled.lower(), [word.strip('"') for word in re.findall(rf'{_QUOTED}|[^\s"]+', arguments)]
            if name in ("if", "function", "macro", "foreach"):
                blocks.append([holds(words) if name == "if" else None])
            elif name in ("else", "elseif") and blocks:
                blocks[-1].append(holds(words) if name == "elseif" else True)
            elif name in ("endif", "endfunction", "endmacro", "endforeach"):
                del blocks[-1:]
            taken = [*outer, *map(_takes_last_branch, blocks)]
            if False in taken or not words:
                continue
            yield Command(path, name, words, always := None not in taken)
            if name == "option" and "CUDA" in words[0]:  # It differs between the targets.
                values[words[0]] = "${}"
            elif name == "option" or (name == "set" and "CACHE" in words and "FORCE" not in words):
                values.setdefault(words[0], [*words, "OFF", "OFF"][2 if name == "option" else 1])
            elif name == "set":
                values[words[0]] = " ".join(words[1:2]) if always or words[0] not in values else "${}"
            elif name in ("add_subdirectory", "include"):
                named = posixpath.normpath(posixpath.join("/", folder, words[0])).lstrip("/")
                modules = [f"{named}/CMakeLists.txt", named, *files.named(f"/{words[0]}.cmake")]
                if (found := next(filter(files.has, modules), None)) and found not in seen:
                    yield from walk(found, folder if name == "include" else named, taken)

    return list(walk("CMakeLists.txt", "", []))
