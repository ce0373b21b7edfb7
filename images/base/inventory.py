"""Prints what the image holds, as JSON: every package's version, and what each requirement set installed."""

import json
import re
import subprocess
from importlib import metadata
from pathlib import Path

listing = subprocess.check_output(["dpkg-query", "-W", "-f", "deb:${Package} ${Version}\n"], text=True)
packages = dict(line.split(" ", 1) for line in listing.splitlines())
for record in Path("/opt/pipeline").glob("*/conda-meta/*.json"):
    name, version, _ = record.stem.rsplit("-", 2)
    packages[f"conda:{name}"] = version
sets = {file.parent.name: sorted(file.read_text().splitlines()) for file in Path(__file__).parent.glob("sets/*/pins")}
for name, version in re.findall(r"^(\S+)==(\S+)", "\n".join(pin for pins in sets.values() for pin in pins), re.M):
    packages[f"pip:{name}"] = version
for found in reversed(list(metadata.distributions())):
    packages[f"pip:{re.sub(r'[-_.]+', '-', found.metadata['Name'] or '').lower()}"] = found.version
print(json.dumps({"packages": packages, "pins": sets}, sort_keys=True))
