"""Fetching a Rust project's crates before the build, so that the build needs no network."""

import os
from collections.abc import Mapping
from pathlib import Path

from pipeline.steps.context import BASH, StepContext
from pipeline.storage.files import real_folder, remove, walk

HOME = "cargo-home"
"""CARGO_HOME, in the build folder."""
_DOWNLOADS = ("registry/cache", "registry/index", "git/db")
"""The parts of it that hold only what was downloaded. Cargo unpacks the crates from these again."""
_MANIFEST = "Cargo.toml"
_OFFLINE = """
command -v cargo >/dev/null || exit 0  # The backend says so, if it cannot do without.
cargo fetch --offline --target "$(rustc -vV | sed -n 's/^host: //p')" "$@"
"""
_ONLINE = """
[ -z "${SSL_CERT_FILE:-}" ] || export CARGO_HTTP_CAINFO=$SSL_CERT_FILE
export CARGO_NET_GIT_FETCH_WITH_CLI=true  # git knows the host's certificates, and cargo's own client does not.
CARGO_NET_OFFLINE=false CARGO_NET_RETRY=0 cargo fetch "$@"
"""


def fetch(context: StepContext, package: Path, configured: str, env: Mapping[str, str]) -> None:
    """cargo itself says whether the crates are there already, vendored or from the last build."""
    if not (manifests := _manifests(package, configured)):
        return
    for part in _DOWNLOADS:
        link = real_folder(context.root, f"build/{HOME}/{os.path.dirname(part)}") / os.path.basename(part)
        remove(link)
        link.symlink_to(os.path.relpath(real_folder(context.root, f"fetched/cargo/{part}"), link.parent))
    for manifest in manifests:
        arguments = ["cargo", f"--manifest-path={manifest}"]
        if not context.run([*BASH, _OFFLINE, *arguments], env=env, workdir=package, output=lambda text: None).ok:
            context.log(f"fetching the crates of {manifest}")
            context.fetch([*BASH, _ONLINE, *arguments], f"fetching the crates of {manifest}", env=env, workdir=package)


def _manifests(package: Path, configured: str) -> list[str]:
    """The package's own manifest, or else the outermost ones in its subfolders, as setuptools-rust has them."""
    if (package / configured).is_file():
        return [configured]
    files = {path for path, _ in walk(package, lambda path: os.path.basename(path) == ".git")}
    folders = {Path(path).parent for path in files if os.path.basename(path) == _MANIFEST}
    own = {folder for folder in folders if f"{folder}/.cargo-checksum.json" not in files}  # The others are vendored.
    return sorted(f"{folder}/{_MANIFEST}" for folder in own if not folders & set(folder.parents))
