"""What pip finds of a package on the indexes that an image will use."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from packaging.version import Version

from pipeline.common.errors import MachineError
from pipeline.common.masking import mask_urls
from pipeline.common.network import host_network


class Indexes:
    def __init__(self, python: str) -> None:
        self._python = python
        self.faults: list[str] = []
        """Why an index gave no answer."""

    def versions(self, name: str, index: str | None = None) -> list[Version]:
        """Those that have a wheel for this Python: on `index`, or else on the host's indexes and find-links."""
        done = self._pip("index", "versions", name, "--json", "--pre", index=index)
        return [] if done.returncode else list(map(Version, json.loads(done.stdout)["versions"]))

    def requirements(self, pin: str) -> list[str]:
        """With fast-deps, pip reads only a part of the wheel where the index has no metadata files."""
        options = ("--dry-run", "--no-deps", "--ignore-installed", "--use-feature=fast-deps", "--quiet", "--report=-")
        if (done := self._pip("install", *options, pin)).returncode:
            raise MachineError(mask_urls(f"cannot read the metadata of {pin}: {done.stderr.strip()[-500:]}"))
        return list(json.loads(done.stdout)["install"][0]["metadata"].get("requires_dist", []))

    def _pip(self, *arguments: str, index: str | None = None) -> "subprocess.CompletedProcess[str]":
        network = host_network()
        links = " ".join([*network.link_urls, *(folder.as_uri() for folder in network.link_folders)])
        env = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
        env |= {"PIP_INDEX_URL": index, "PIP_TIMEOUT": "5"} if index else {**network.index, "PIP_FIND_LINKS": links}
        env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_INPUT": "1"}
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "ca.pem").write_bytes(network.certificates)
            options = ["--cert=ca.pem"] if network.certificates else []
            options += [f"--python-version={self._python}", "--only-binary=:all:", "--retries=0", "--log=log"]
            command = [sys.executable, "-m", "pip", *arguments, *options]
            done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
            faults = re.findall(r"Could not fetch URL (.*) - skipping", Path(folder, "log").read_text(errors="replace"))
        self.faults += [mask_urls(fault) for fault in faults if "404 Client Error" not in fault]
        return done
