"""The mounts that tests make or leave behind. Both need root."""

import subprocess
from contextlib import contextmanager


@contextmanager
def small_disk(folder, options="size=8m"):
    """A disk that a test may fill. Yields a function that changes its mount options."""
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder], check=True)
    try:
        yield lambda options: subprocess.run(["mount", "-o", f"remount,{options}", folder], check=True)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def unmount_engine_data(daemon):
    """An engine that was killed leaves its data folder mounted on itself."""
    folder = daemon.folder / "data"
    if subprocess.run(["mountpoint", "--quiet", folder]).returncode == 0:
        subprocess.run(["umount", "--lazy", folder], check=True)
