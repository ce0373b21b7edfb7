"""A clone of the project's repository in a folder of ours, so that the user's checkout is only read."""

from functools import partial
from pathlib import Path

from pipeline.agent.git import IDENTITY
from pipeline.common.progress import Progress
from pipeline.sources.git import split_nul
from pipeline.sources.host_git import HostGit
from pipeline.sources.mirrors import translating_errors
from pipeline.sources.resolve import absolute_url, is_local
from pipeline.storage.files import remove

_FIXED_DATES = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2000-01-01T00:00:00Z")
"""With these, merging the same content always gives the same commit hash."""
_MERGE_SETTINGS = {
    "pull.twohead": "ort",
    "merge.renames": "true",
    "merge.directoryRenames": "conflict",
    "rerere.enabled": "false",
    "commit.gpgSign": "false",
}
"""The user's own git settings must not change a merge."""


class PrivateClone:
    def __init__(self, root: Path, folder: Path, progress: Progress) -> None:
        """`root` is the project's folder."""
        self.checkout = checkout = Path(HostGit(root).rev_parse(show_toplevel=True))
        self.folder = folder
        self._progress = progress
        origin = HostGit(checkout).remote("get-url", "origin", with_exceptions=False)
        self.origin = absolute_url(origin, checkout) if origin else ""
        # CI puts its token and the filter of Git LFS into the checkout's own configuration.
        inherited = r"^(http|credential|url|filter\.lfs)\.|^lfs\.url$"
        access = HostGit(checkout).config("-z", "--includes", "--get-regexp", inherited, with_exceptions=False)
        settings = [entry.partition("\n")[::2] for entry in split_nul(access)]
        settings += [*_MERGE_SETTINGS.items(), ("core.autocrlf", "false")]
        settings.append(("remote.origin.url", self.origin or str(checkout)))
        if not self.origin or is_local(self.origin):
            settings.append(("protocol.file.allow", "always"))
        self._env = IDENTITY | _FIXED_DATES | {"GIT_CONFIG_COUNT": str(len(settings))}
        for index, (key, value) in enumerate(settings):
            self._env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        self.git = HostGit(folder, self._env)

    def create(self) -> None:
        """Make an empty repository, in place of whatever the folder held."""
        remove(self.folder)
        self.folder.mkdir(parents=True)
        self.git.init(quiet=True, template="")

    def fetch(self, url: str, *refspecs: str, unshallow: bool = False) -> None:
        options = [
            "--progress",
            "--force",
            "--no-recurse-submodules",
            "--unshallow" if unshallow else "--update-shallow",
        ]
        fetch = partial(HostGit(self.folder, self._env, self._progress).fetch, *options, "--", url, *refspecs)
        self._progress.retrying(translating_errors(self.folder, url)(fetch))

    def is_shallow(self) -> bool:
        return (self.folder / ".git/shallow").exists()

    def apply_attributes_changed_since(self, commit: str) -> None:
        """Write the files as a new clone would. git applies new attributes only to the files that it changes."""
        if self.git.diff("--name-only", commit, "HEAD", "--", ":(glob)**/.gitattributes"):
            self.git.read_tree("--empty")
            self.git.reset("--quiet", "--hard")

    def update_submodules(self) -> None:
        if (self.folder / ".gitmodules").exists():
            self.git.submodule("sync", "--quiet", "--recursive")
            self.git.submodule("update", "--quiet", "--init", "--recursive", "--force", "--checkout")

    def check_out(self, commit: str) -> None:
        """Make the files those of one of the checkout's commits, and remove the submodules that it does not have."""
        self.fetch(str(self.checkout), f"{commit}:refs/pipeline/head")
        last = self.git.rev_parse("--verify", "--quiet", "HEAD", with_exceptions=False)
        self.git.checkout("--quiet", "--force", "--no-recurse-submodules", "--detach", commit)
        self.apply_attributes_changed_since(last or commit)
        self.update_submodules()
        self.git.clean("-ffdxq")
        if (self.folder / ".gitmodules").exists():
            self.git.submodule("foreach", "--quiet", "--recursive", "git clean -ffdxq")
