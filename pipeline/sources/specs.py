"""Converts a resolved source to the JSON data that the code in pipeline/agent reads."""

from collections.abc import Callable, Iterable
from typing import Any

from pipeline.model.plan import Repository, SourcePlan
from pipeline.sources.mirrors import mirror_name

_GIT_MODES = {"file": "100644", "exec": "100755", "link": "120000"}

Locate = Callable[[str], str]


def repository_specs(repositories: Iterable[Repository], mirror: Locate) -> list[dict[str, Any]]:
    """`mirror` gives the path of a mirror by its name. No URL is passed on: it may hold credentials."""
    return [
        {
            "path": each.path,
            "commit": each.commit,
            "tags": each.tags,
            "shallow": each.shallow,
            "mirror": mirror(mirror_name(each.url)),
        }
        for each in repositories
    ]


def patch_spec(source: SourcePlan, mirror: Locate, content: Locate) -> dict[str, Any]:
    """`content` gives the path of a stored file by its digest."""
    edits = [
        {
            "path": path,
            "mode": _GIT_MODES[entry.kind] if entry else "0",
            "file": content(entry.value) if entry and entry.is_file else None,
            "link": entry.value if entry else "",
        }
        for path, entry in source.edits.items()
    ]
    patches = [{"name": each.name, "file": content(each.digest), "strip": each.strip} for each in source.patches]
    return {"repositories": repository_specs(source.repositories, mirror), "edits": edits, "patches": patches}
