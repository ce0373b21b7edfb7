"""Other people's projects, from the package index."""

import shutil

from examples.fetch_sdist import fetch_sdist


def unpack_sdist(name, version, root):
    """Make `root` the project's folder, in place of whatever it holds."""
    shutil.rmtree(root, ignore_errors=True)
    fetch_sdist(name, version, root)
