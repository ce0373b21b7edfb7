"""Which lines and branches ran, read from and written as LCOV.

Only whether something ran is kept, not how often. Each process runs imports and static constructors again, so counts
would depend on the number of shards and workers.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field


@dataclass
class FileCoverage:
    lines: dict[int, bool] = field(default_factory=dict)
    branches: dict[tuple[int, str], bool] = field(default_factory=dict)
    """By line, and LCOV's "block,branch"."""

    def add_line(self, line: int, ran: bool) -> None:
        self.lines[line] = ran or self.lines.get(line, False)

    def add_branch(self, line: int, name: str, taken: bool) -> None:
        self.branches[line, name] = taken or self.branches.get((line, name), False)


@dataclass
class Coverage:
    files: dict[str, FileCoverage] = field(default_factory=dict)

    def file(self, path: str) -> FileCoverage:
        return self.files.setdefault(path, FileCoverage())

    def read(self, lines: Iterable[str], rename: Callable[[str], str | None] = lambda path: path) -> int:
        """Merge an LCOV file, without files that `rename` maps to None. Returns its file count. Raises ValueError."""
        current, named = FileCoverage(), 0
        for line in lines:
            key, _, value = line.strip().partition(":")
            if key == "SF":
                path, named = rename(value), named + 1
                current = FileCoverage() if path is None else self.file(path)
            elif key == "DA":
                number, hits, *_ = value.split(",")
                current.add_line(int(number), float(hits) > 0)
            elif key == "BRDA":
                number, _, rest = value.partition(",")
                name, _, hits = rest.rpartition(",")
                current.add_branch(int(number), name, hits != "-" and float(hits) > 0)
        return named

    def tracefile(self) -> str:
        return "".join(f"{line}\n" for path in sorted(self.files) for line in _record(path, self.files[path]))

    def totals(self) -> tuple[int, int]:
        """The number of lines that ran, and of all lines."""
        ran = [ran for file in self.files.values() for ran in file.lines.values()]
        return sum(ran), len(ran)


def percent(part: int, whole: int) -> str:
    """Rounded down: 100% means all."""
    return f"{1000 * part // whole / 10:.1f}%" if whole else "-"


def _record(path: str, file: FileCoverage) -> Iterator[str]:
    yield f"SF:{path}"
    yield from (f"DA:{line},{int(ran)}" for line, ran in sorted(file.lines.items()))
    yield from (f"LF:{len(file.lines)}", f"LH:{sum(file.lines.values())}")
    for (line, name), taken in sorted(file.branches.items()):
        yield f"BRDA:{line},{name},{int(taken) if taken or file.lines.get(line) else '-'}"
    yield from (f"BRF:{len(file.branches)}", f"BRH:{sum(file.branches.values())}", "end_of_record")
