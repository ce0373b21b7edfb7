"""What `pipeline update --output` leaves: the changes as a patch, and a summary."""

import html
from collections.abc import Sequence
from pathlib import Path

from pipeline.common.ansi import strip_ansi
from pipeline.model.project import Project
from pipeline.model.trees import Entry
from pipeline.sources.snapshot import prefix_in_repository
from pipeline.storage.outgoing import Outgoing
from pipeline.storage.ownership import remove_file, write_file
from pipeline.storage.store import Store
from pipeline.update.changes import Changes
from pipeline.update.updating import Result

PATCH, SUMMARY = "update.patch", "summary.md"


def write_report(folder: Path, results: Sequence[Result], project: Project, outgoing: Outgoing, store: Store) -> None:
    changes, blocks = Changes(), []
    for result in results:
        changes.add(result.changes)
        state = "not updated" if result.exit_code else "updated" if result.changes.files else "unchanged"
        # On one line, because a blank one would end the HTML and have the rest read as Markdown.
        text = "&#10;".join(html.escape(strip_ansi(outgoing.masked("\n".join(result.lines)))).splitlines())
        blocks += [f"### {result.source}: {state}", f"<pre>{text}</pre>"]
    if changes.files:
        patch = changes.as_patch(prefix_in_repository(project.root) or "", store)
        outgoing.refuse(outgoing.files_with_secrets({PATCH: Entry("file", store.add_bytes(patch))}), "--output")
        write_file(folder / PATCH, patch)
        blocks.append(f"To take these updates, run `git apply {PATCH}` at the top of the repository.")
    else:
        remove_file(folder / PATCH)
    write_file(folder / SUMMARY, "".join(f"{block}\n\n" for block in blocks).encode(errors="replace"))
