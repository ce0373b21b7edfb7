"""A task's log: masked, written to its file, shown live, and its end kept to name the cause of a failure."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import TextIO

from pipeline.common.causes import find_cause
from pipeline.common.disk import DiskFull, is_out_of_space
from pipeline.common.masking import Masker

_TAIL = 1 << 17


class Log:
    def __init__(self, path: Path, masker: Masker, show: Callable[[str], None]) -> None:
        self.path = path
        self.tail = ""
        self._masker = masker
        self._show = show
        self._file: TextIO | None = None
        self._lock = Lock()

    def __call__(self, text: str) -> None:
        if text:
            self.write_masked(self._masker(text if text.endswith("\n") else f"{text}\n"))

    def write_masked(self, text: str) -> None:
        """For whole lines whose secrets are masked already."""
        with self._lock:
            self.tail = self.tail[-_TAIL:] + text  # Code reads this, and a withheld value may be any word.
            text = self._masker.without_withheld(text)
            try:
                if self._file is None or self._file.closed:
                    self._file = self.path.open("a", encoding="utf-8", errors="replace")
                self._file.write(text)
                self._file.flush()
            except OSError as error:
                if not is_out_of_space(error):
                    raise
                self._cut_short()
                raise DiskFull(self.path.parent, "its log could not be written") from None
        self._show(text)

    def _cut_short(self) -> None:
        """Keep only the start and the end of a long log. The record and the next run need the room."""
        with suppress(OSError):
            self.close()
        with suppress(OSError):
            if self.path.stat().st_size > 4 * _TAIL:
                os.truncate(self.path, _TAIL)
                with self.path.open("a", encoding="utf-8", errors="replace") as file:
                    file.write(f"\n[The disk was full, so the middle of this log was dropped.]\n{self.tail[-_TAIL:]}")

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def cause(self) -> str:
        return find_cause(self.tail)
