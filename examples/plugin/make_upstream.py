"""Makes .upstream/slimarray.git from upstream/: a `main` with a submodule, and pull request 7 on top of it."""

import runpy
from pathlib import Path

HERE = Path(__file__).absolute().parent
_shared = runpy.run_path(str(HERE.parent / "upstreams.py"))
git, make_upstream = _shared["git"], _shared["make_upstream"]


def commit_index(repository: Path, ref: str, parent: str, message: str) -> None:
    commit = git(repository, "commit-tree", git(repository, "write-tree"), "-p", parent, "-m", message)
    git(repository, "update-ref", ref, commit)


def main() -> None:
    slimarray, saturate = HERE / ".upstream/slimarray.git", HERE / ".upstream/saturate.git"
    make_upstream(HERE / "upstream/saturate", saturate, "v1.0.0")
    make_upstream(HERE / "upstream/main", slimarray, "v1.0.0")
    git(slimarray, "read-tree", "v1.0.0")
    link = f"160000,{git(saturate, 'rev-parse', 'main')},third_party/saturate"
    git(slimarray, "update-index", "--add", "--cacheinfo", link)
    commit_index(slimarray, "refs/heads/main", "v1.0.0", "Add the saturate submodule")
    git(slimarray, f"--work-tree={HERE / 'upstream/pull-7'}", "add", "--ignore-removal", ":/")
    commit_index(slimarray, "refs/pull/7/head", "main", "Add slimarray::add")


if __name__ == "__main__":
    main()
