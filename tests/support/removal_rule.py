"""A lint rule: outside workspaces and our own folders, only `storage/ownership.py` removes or replaces a file."""

import ast
import re
import sys
from pathlib import Path

from pipeline.model.trees import matches

ALLOWED = """
# The one place, and what it is built from.
storage/ownership.py storage/files.py storage/folders.py

# A step's workspace.
**/agent/** steps runtimes/host.py debugging/compdb.py debugging/editable.py debugging/source_edits.py
execution/compiling/compiler_cache.py execution/preparing/environments.py execution/jobs/publishing.py
execution/caching/remote_compiles.py execution/jobs/running_step.py execution/preparing/source_changes.py
execution/preparing/spare_checkouts.py execution/jobs/stages.py execution/caching/step_cache.py
execution/preparing/step_files.py execution/jobs/steps.py execution/jobs/terminal.py execution/workspaces/workspace.py
execution/compiling/build_watch.py execution/compiling/build_folders.py storage/tarball.py
execution/compiling/compile_limits.py execution/jobs/executing.py execution/jobs/outputs.py

# The other scratch folders of .pipeline, and git's own folder in the edit checkout.
bisect/journal.py replay/edits.py replay/fetching.py replay/replayer.py storage/workspaces.py
sources/conflicts.py sources/editing.py sources/private_clone.py sources/rebase.py sources/snapshot.py

# The cache, and the private engine's folder.
sources/downloads.py sources/mirrors.py storage/projects.py storage/results.py storage/store.py runtimes/daemon.py
execution/preparing/lasting_caches.py runtimes/apptainer/sandboxes.py

# A run's new folder, or a temporary one.
execution/logs.py replay/bundle_lookup.py reports/html.py reports/junit.py runtimes/docker/images.py runtimes/links.py
scaffold/index.py scaffold/tox.py sources/ignore_rules.py storage/archive.py storage/outgoing.py
storage/remote/bucket.py storage/remote/images.py storage/run_folders.py runtimes/apptainer/commands.py
"""
"""The modules that may do it, by where they work. Add one only if no path that it writes to comes from the user."""

_METHODS = {"unlink", "rmdir", "rename", "write_text", "write_bytes", "truncate", "extractall"}
_FUNCTIONS = re.compile(
    r"os\.(remove|removedirs|unlink|rmdir|rename|renames|replace|truncate|O_TRUNC)"
    r"|shutil\.(rmtree|move|copy|copy2|copyfile|copytree|unpack_archive|make_archive)"
    r"|pipeline\.storage\.(files\.(remove|remove_half_written|real_folder|write_atomically)|folders\.Folder)"
)
_OVERWRITING_MODE = re.compile(r"(w[bt+]*|r[bt]?\+[bt]?)([:|]\w*)?")


def offences(source):
    """Yields the line and the name of each use of something that can remove or replace a file."""
    nodes = list(ast.walk(ast.parse(source)))
    imported = {
        each.asname or each.name: f"{node.module}.{each.name}" if isinstance(node, ast.ImportFrom) else each.name
        for node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom)
        for each in node.names
    }
    for node in nodes:
        if isinstance(node, ast.Name | ast.Attribute):
            first, dot, rest = ast.unparse(node).partition(".")
            name = imported.get(first, first) + dot + rest
            if _FUNCTIONS.fullmatch(name) or getattr(node, "attr", "") in _METHODS:
                yield node.lineno, name.rpartition(".")[2]
        elif isinstance(node, ast.Call):
            name = ast.unparse(node.func).rpartition(".")[2]
            given = [*node.args, *(each.value for each in node.keywords)]
            modes = [str(each.value) for each in given if isinstance(each, ast.Constant)]
            moves = name == "replace" and isinstance(node.func, ast.Attribute) and len(given) == len(node.args) == 1
            if moves or (name in ("open", "fdopen", "ZipFile") and any(map(_OVERWRITING_MODE.fullmatch, modes))):
                yield node.lineno, name


def main():
    package, allowed = Path(__file__).parents[2] / "pipeline", re.sub("#.*", "", ALLOWED).split()
    found = [
        f"{file.relative_to(package.parent)}:{line}: `{name}` can lose a user's file. Use storage/ownership.py."
        for file in sorted(package.rglob("*.py"))
        if not matches(str(file.relative_to(package)), allowed)
        for line, name in offences(file.read_text("utf-8"))
    ]
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
