"""Running the command as a user who is not root."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.projects import Project


class UsersProject(Project):
    """A project of a uid that has no passwd entry. It may read anything, since our Python may lie under /root."""

    def __init__(self, home, uid, engine):
        super().__init__(home / "project", home / "cache", {"HOME": str(home)})
        self.home, self.uid = home, uid
        self.group = os.stat(engine.removeprefix("unix://")).st_gid

    def command(self, module):
        subprocess.run(["chown", "-R", f"{self.uid}:{self.uid}", self.home], check=True)
        identity = [f"--reuid={self.uid}", f"--regid={self.uid}", f"--groups={self.group}"]
        reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
        return ["setpriv", *identity, *reading, sys.executable, "-P", "-m", module]


@contextmanager
def as_user(uid, engine, name="home"):
    """Tests that are not run by root can only be that user themselves."""
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o755)
    try:
        yield (
            UsersProject(folder / name, uid, engine) if os.geteuid() == 0 else Project(folder / name, folder / "cache")
        )
    finally:
        shutil.rmtree(folder)
