"""The tutorial's script, against an index on loopback."""

import os
import subprocess
import sys
import tarfile

from tests.support.projects import REPOSITORY, write
from tests.support.servers import serving


def test_it_unpacks_without_running_setup_py_and_overwrites_nothing(tmp_path):
    write(tmp_path, {"my_ext-1.0/setup.py": "import torch", "index/my-ext": '<a href="../my_ext-1.0.tar.gz#x">'})
    with tarfile.open(tmp_path / "index/my_ext-1.0.tar.gz", "w:gz") as sdist:
        sdist.add(tmp_path / "my_ext-1.0", "my_ext-1.0")

    with serving(tmp_path / "index") as server:

        def fetch(version, folder):
            command = [sys.executable, REPOSITORY / "examples/fetch_sdist.py", "My_Ext", version, tmp_path / folder]
            done = subprocess.run(command, env=os.environ | {"PIP_INDEX_URL": server.url}, capture_output=True)
            return done.returncode, done.stderr.decode().strip()

        assert fetch("1.0", "project") == (0, "")
        assert fetch("1.0", "project") == (1, f"{tmp_path / 'project'} exists already")
        assert fetch("2.0", "other") == (1, "the index has no sdist of My_Ext 2.0")
    assert (tmp_path / "project/setup.py").read_text() == "import torch"
