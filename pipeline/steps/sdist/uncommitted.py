"""Failing an sdist that lacks uncommitted changes, because its backend takes the files, or their list, from git."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from pipeline.common.errors import WorkFailed
from pipeline.common.wording import first_few
from pipeline.steps.context import AGENT, StepContext
from pipeline.storage import tarball
from pipeline.storage.files import open_inside


class UncommittedChanges:
    """Those in the package's folder when this is made. A source's patches and what `prepare` wrote count too."""

    def __init__(self, context: StepContext, package: Path) -> None:
        self._context, self._package = context, package
        self._listing = context.scratch / "uncommitted.json"
        self._digests: dict[str, str | None] = {}
        if context.inputs.settings.git or context.inputs.commits:
            self._call("list")
            with open_inside(context.root, self._listing) as file:
                self._digests = msgspec.json.decode(file.read(), type=dict[str, str | None])

    def require_in(self, sdist: Path, build_again: Callable[[], Path]) -> None:
        """A backend may also leave a file out or rewrite it on purpose. It then does so for a commit too."""
        if not (absent := self._absent_from(sdist)):
            return
        self._context.log(f"building it again from a commit, to see whether that brings in {first_few(sorted(absent))}")
        self._call("commit")
        if dropped := absent - self._absent_from(build_again()):
            raise WorkFailed(
                f"{sdist.name} leaves out the uncommitted changes to {first_few(sorted(dropped))}, because its build "
                "backend takes the files from git. Commit them, or let git ignore those that do not belong in it. "
                "A source's patches, and files that `prepare` writes, can be committed at the end of `prepare`."
            )

    def _absent_from(self, sdist: Path) -> set[str]:
        if not self._digests:
            return set()
        with open_inside(self._context.root, sdist) as file:
            held = tarball.digests(file, sdist.name)
        return {path for path, digest in self._digests.items() if held.get(path) != digest}

    def _call(self, action: str) -> None:
        command = ["python", f"{AGENT}/sdist_changes.py", action, self._context.inside(self._listing)]
        self._context.call(command, workdir=self._package)
