"""A small disk that a test may fill. Mounting it needs root."""

import subprocess
from contextlib import contextmanager


@contextmanager
def small_disk(folder, options="size=8m"):
    """Yields a function that changes its mount options."""
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder], check=True)
    try:
        yield lambda options: subprocess.run(["mount", "-o", f"remount,{options}", folder], check=True)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
