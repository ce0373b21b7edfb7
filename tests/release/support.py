"""A project whose build backend needs nothing installed, and a real package index."""

import hashlib
import json
import socket
import subprocess
import sys
from base64 import b64encode
from contextlib import contextmanager
from pathlib import Path

from tests.support.projects import wait_for

FILES = {
    "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
    "VERSION": "1.0",
    "demo.py": "ANSWER = 42\n",
    "backend.py": r"""
        import os, tarfile, zipfile
        from pathlib import Path

        VERSION = os.environ.get("VERSION") or Path("VERSION").read_text()
        METADATA = "Metadata-Version: 2.1\nName: demo\nVersion: %s\nRequires-Python: >=3.8\n"

        def build_sdist(folder, settings):
            Path("PKG-INFO").write_text(METADATA % VERSION)
            with tarfile.open(f"{folder}/demo-{VERSION}.tar.gz", "w:gz") as tar:
                for name in {*os.listdir(), "PKG-INFO"} - {os.environ.get("FORGET"), "__pycache__"}:
                    tar.add(name, f"demo-{VERSION}/{name}")
            return f"demo-{VERSION}.tar.gz"

        def build_wheel(folder, settings):
            version = VERSION + os.environ.get("LABEL", "")
            name, info = f"demo-{version}-py3-none-any.whl", f"demo-{version}.dist-info"
            count = Path(os.environ["PIPELINE_BUILD"], "count")
            count.write_text(count.read_text() + "+" if count.exists() else "")
            files = {
                "demo.py": Path("demo.py").resolve().read_text() + f"# {os.environ.get('SALT')}{count.read_text()}",
                f"{info}/METADATA": METADATA % version,
                f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
                f"{info}/RECORD": "",
            }
            with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
                for path, text in files.items():
                    wheel.writestr(zipfile.ZipInfo(path), text)
            return name
    """,
}

PROJECT = """
[options]
quick = false
[targets.t]
matrix.v = ["a", "b"]
[steps.sdist]
kind = "sdist"
[steps.build]
kind = "wheel"
env.LABEL = "+{{ matrix.v }}"
pass-env = ["SALT"]
keep = ["$PIPELINE_BUILD"]
[steps.test]
kind = "scripts"
install = ["build"]
when = "not options.quick or matrix.v == 'a'"
scripts = { one.run = "true", two.run = "true" }
[steps.publish]
kind = "publish"
needs = ["build", "sdist", "test"]
"""
RELEASED = ["demo-1.0+a-py3-none-any.whl", "demo-1.0+b-py3-none-any.whl", "demo-1.0.tar.gz"]
LOGIN = {"TWINE_USERNAME": "uploader", "TWINE_PASSWORD": "made-up-password"}


def manifest(folder):
    return {each["file"]: each for each in json.loads(Path(folder, "manifest.json").read_text())["files"]}


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def package_index(folder):
    """pypiserver on loopback. It keeps its files in `folder`, wants LOGIN, and would let a file be overwritten."""
    folder.mkdir()
    hashed = b64encode(hashlib.sha1(LOGIN["TWINE_PASSWORD"].encode()).digest()).decode()
    (passwords := folder.with_suffix(".htpasswd")).write_text(f"{LOGIN['TWINE_USERNAME']}:{{SHA}}{hashed}\n")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    options = ["-i", "127.0.0.1", "-p", str(port), "-P", passwords, "-a", "update", "--overwrite", "--disable-fallback"]
    command = [sys.executable, "-m", "pypiserver", "run", *options, folder]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: listens(port), server)
            yield f"http://127.0.0.1:{port}/"
        finally:
            server.kill()
