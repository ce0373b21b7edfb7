"""From a command of gcc, clang or nvcc to the flags with which clangd parses the file in the same way.

clangd takes a flag that it does not know for an error, so only those that it needs are kept.
"""

from __future__ import annotations

import os
import re
import shlex
from typing import Iterator

_LANGUAGES = {".c": "c", ".cu": "cuda", **dict.fromkeys([".cc", ".cpp", ".cxx", ".c++", ".C"], "c++")}
_PATHS = ("-isystem", "-iquote", "-idirafter", "-include", "-imacros", "-I")
_NVCC_SPELLING = {
    "--include-path": "-I",
    "--system-include": "-isystem",
    "--pre-include": "-include",
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--std": "-std",
    "--x": "-x",
    "--compiler-bindir": "-ccbin",
    "--compiler-options": "-Xcompiler",
}
_WITH_VALUE = (*_PATHS, "-D", "-U", "-x", "-std", "-ccbin", "-Xcompiler", "--sysroot")
_IGNORED_WITH_VALUE = {"-o", "-MF", "-MT", "-MQ", "-Xlinker", "-Xclang", "-Xassembler", "-Xptxas", "-include-pch"}
_KEPT = re.compile(
    r"-O[0-3sgz]?|-Ofast|-pthread|-ansi|-w|-W(?!error|pedantic)[\w+=-]+"
    r"|-f(no-)?(exceptions|rtti|pic|PIC|pie|PIE|(un)?signed-char|fast-math|openmp|ms-extensions|char8_t|builtin)"
    r"|-m(32|64|(arch|cpu)=.+|(no-)?(s?sse[\d.]*|avx[\w-]*|amx-\w+|fma|f16c|bmi2?|popcnt|lzcnt|aes|pclmul|sha))"
)
_FOR_QUERIES = re.compile(r"--sysroot=.*|-stdlib=.*|-nostdinc(\+\+)?|--gcc-toolchain=.*|--target=.*|-m32")


class Call:
    def __init__(self, directory: str, argv: list[str]) -> None:
        while argv[1:] and os.path.basename(argv[0]) in ("ccache", "sccache"):
            argv = argv[1:]
        self.directory = directory
        self.compiler = os.path.join(directory, argv[0]) if "/" in argv[0] else argv[0]
        self.is_nvcc = os.path.basename(self.compiler) == "nvcc"
        self.host_compiler = "c++" if self.is_nvcc else self.compiler
        self.sources: dict[str, str] = {}
        """By absolute path: the language."""
        self.flags: list[str] = []
        self.paths: list[tuple[str, str]] = []
        """The flags that name a file or folder, in their order."""
        self.toolchain: list[str] = []
        """The flags that change where the compiler has its own headers."""
        self._language = ""
        words = list(self._expanded(argv[1:]))
        if {"-E", "-M", "-MM", "--dryrun"}.isdisjoint(words):
            self._read(iter(words))

    def _absolute(self, path: str) -> str:
        return os.path.normpath(os.path.join(self.directory, path))

    def _expanded(self, argv: list[str]) -> Iterator[str]:
        words = iter(argv)
        for word in words:
            name = next(words, "") if word in ("--options-file", "-optf") else word[1:] if word[:1] == "@" else ""
            if name and os.path.isfile(self._absolute(name)):
                with open(self._absolute(name), errors="surrogateescape") as file:
                    yield from shlex.split(file.read())
            else:
                yield word

    def _read(self, words: Iterator[str]) -> None:
        for word in words:
            name, equals, rest = word.partition("=")
            word = _NVCC_SPELLING.get(name, name) + equals + rest
            flag = next((each for each in _WITH_VALUE if word.startswith(each)), None)
            if word in _IGNORED_WITH_VALUE:
                next(words, "")
            elif _FOR_QUERIES.fullmatch(word):
                self.toolchain.append(word)
                self.flags += [word] if word == "-m32" else []
            elif flag:
                value = next(words, "") if word == flag else word[len(flag) :]
                self._take(flag, value[1:] if value[:1] == "=" else value)
            elif word.startswith("-Wp,"):
                self._read(part for part in word.split(",") if part.startswith(("-D", "-U", "-I")))
            elif _KEPT.fullmatch(word):
                self.flags.append(word)
            elif not word.startswith("-") and (language := self._language_of(word)):
                self.sources[self._absolute(word)] = language

    def _language_of(self, file: str) -> str:
        by_name = _LANGUAGES.get(os.path.splitext(file)[1], "")
        if self._language:
            is_source = self._language in _LANGUAGES.values() and os.path.isfile(self._absolute(file))
            return self._language if is_source else ""
        return "c++" if by_name == "c" and "++" in os.path.basename(self.compiler) else by_name

    def _take(self, flag: str, value: str) -> None:
        if flag in ("-include", "-imacros") and not os.path.exists(self._absolute(value)):
            self.flags += [flag, value]  # It is looked for among the headers.
        elif flag in _PATHS:
            self.paths += [(flag, self._absolute(path)) for path in (value.split(",") if self.is_nvcc else [value])]
        elif flag == "-x":
            self._language = {"cu": "cuda", "none": ""}.get(value, value)
        elif flag == "-ccbin":
            self.host_compiler = os.path.join(value, "g++") if os.path.isdir(value) else value
        elif flag == "-Xcompiler":
            self._read(iter(shlex.split(value.replace(",", " "))))
        elif flag == "--sysroot":
            self.toolchain.append(f"--sysroot={self._absolute(value)}")
        else:
            self.flags.append(f"-std={value}" if flag == "-std" else flag + value)
