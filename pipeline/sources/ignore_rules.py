"""git's ignore rules as data, so that they can be part of a cache key and give the same answer in a replay."""

import os
import posixpath
import tempfile
from pathlib import Path, PurePosixPath

from pipeline.model.plan import IgnoreRules
from pipeline.sources.git import git, split_nul, try_git
from pipeline.storage.store import Store

FILE = ".gitignore"


def read_outer_rules(root: Path, prefix: str) -> dict[str, tuple[str, ...]]:
    """The rules that apply to the project from outside its folder, by the repository's folder that they are for."""
    top = Path(git(root, "rev-parse", "--show-toplevel"))
    default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
    personal = top / (try_git(root, "config", "--path", "core.excludesFile") or default)
    # The last matching rule wins, which gives these the precedence that git gives them.
    rules = {"": _patterns(personal) + _patterns(root / git(root, "rev-parse", "--git-path", "info/exclude"))}
    for parent in PurePosixPath(prefix).parents:
        folder = "/".join(parent.parts)
        rules[folder] = rules.get(folder, ()) + _patterns(top / folder / FILE)
    return {folder: patterns for folder, patterns in rules.items() if patterns}


def _patterns(file: Path) -> tuple[str, ...]:
    lines = file.read_text("utf-8-sig", "replace").split("\n") if file.is_file() else []
    return tuple(line for line in lines if line and not line.startswith("#"))


def ignored(rules: IgnoreRules, paths: list[str], store: Store) -> set[str]:
    """Those of the project's paths that the rules cover. git is asked in an empty repository that has only them."""
    texts = {
        posixpath.join(f, FILE): "".join(f"{line}\n" for line in lines).encode() for f, lines in rules.outer.items()
    }
    for path, entry in rules.files.items():
        name = posixpath.join(rules.prefix, path)
        texts[name] = texts.get(name, b"") + store.read(entry.value).removeprefix(b"\xef\xbb\xbf")
    if not (paths and texts):
        return set()
    with tempfile.TemporaryDirectory() as temporary:
        git(Path(temporary), "init", "--quiet", "--template=")
        for name, text in texts.items():
            (file := Path(temporary, name)).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text)
        asked = {posixpath.join(".", rules.prefix, path): path for path in paths}
        settings = ["-c", f"core.excludesFile={os.devnull}", "-c", "core.ignoreCase=false"]
        command = [*settings, "check-ignore", "-z", "--no-index", "--stdin"]
        found = try_git(Path(temporary), *command, stdin=os.fsencode("\0".join(asked)))
    return {asked[name] for name in split_nul(found or "")}  # git exits with 1 when nothing is ignored.
