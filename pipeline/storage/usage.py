"""How much of the disk files take."""

import os
import stat
from contextlib import suppress
from pathlib import Path


class DiskUsage:
    """Counts as `du` does: by blocks, and a folder or a file with several hard links only when it is first met."""

    def __init__(self) -> None:
        self._seen: set[tuple[int, int]] = set()

    def of(self, path: Path) -> int:
        """What a running step removes meanwhile, or what cannot be read, is left out."""
        total, pending = 0, [str(path)]
        while pending:
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                status = os.lstat(each := pending.pop())
                is_folder = stat.S_ISDIR(status.st_mode)
                if is_folder or status.st_nlink > 1:
                    if (status.st_dev, status.st_ino) in self._seen:
                        continue
                    self._seen.add((status.st_dev, status.st_ino))
                total += status.st_blocks * 512
                pending += [f"{each}/{name}" for name in os.listdir(each)] if is_folder else []
        return total
