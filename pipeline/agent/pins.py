"""Turns pip's installation report into requirement lines with hashes. They name no index."""

from __future__ import annotations

import json
import re
import sys


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def read_pins(report: str) -> dict[str, str]:
    """A line for each package, by its name."""
    with open(report, encoding="utf-8") as file:
        installed = json.load(file)["install"]
    pins = {}
    for item in installed:
        name, origin = canonical(item["metadata"]["name"]), item["download_info"]
        where = f" @ {origin['url']}" if item["is_direct"] else f"=={item['metadata']['version']}"
        if "vcs_info" in origin:
            where = " @ {vcs}+{url}@{commit_id}".format(url=origin["url"], **origin["vcs_info"])
        digest = origin.get("archive_info", {}).get("hashes", {}).get("sha256")
        pins[name] = f"{name}{where} --hash=sha256:{digest}" if digest else f"{name}{where}"
    return pins


if __name__ == "__main__":
    for line in read_pins(sys.argv[1]).values():
        print(line)
