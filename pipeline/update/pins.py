"""Where a source's pin goes, and the project's files that then say so."""

import codecs
import re

import tomlkit
from msgspec.structs import replace

from pipeline.common.progress import Progress
from pipeline.model.plan import SourcePlan
from pipeline.model.project import Project
from pipeline.planning import lockfile
from pipeline.sources.mirrors import Mirror, translating_errors
from pipeline.sources.pin_files import is_commit, pin_of
from pipeline.update.changes import Changes, read


def followed_branch(name: str, source: SourcePlan, project: Project, mirror: Mirror, progress: Progress) -> str:
    """The branch that the pin file or else `ref` names, or else the upstream's default branch."""
    refs = [source.ref, project.config.sources[name].ref.strip()]
    with translating_errors(mirror.path, mirror.url):
        listing = str(mirror.git(progress).ls_remote("--heads", "--", mirror.url, *refs)).split()
    return next((ref for ref in refs if {ref, f"refs/{ref}", f"refs/heads/{ref}"} & {*listing}), "HEAD")


def moved_pin(name: str, source: SourcePlan, project: Project, to: str, new: SourcePlan) -> Changes:
    """`source` is as it is configured, `to` is the ref that was asked for, and `new` is resolved."""
    configured, changes = project.config.sources[name], Changes()
    pin_file = configured.pin_file and read(project.root / configured.pin_file)
    is_tag = re.sub("^(refs/)?tags/", "", to) in new.repositories[0].tags and not to.isdigit()
    # A project that names a branch goes on following it, and one that names tags goes on doing so.
    stays = to == pin_of(source) and (pin_file is not None or not configured.pin_file)
    pin = to if stays or (is_tag and not is_commit(source.ref)) else new.commit
    if not stays and configured.pin_file:
        changes.put(configured.pin_file, pin_file or None, _with_pin(pin_file or b"", pin))
    elif not stays:
        old = (project.root / project.file).read_bytes()
        changes.put(project.file, old, _with_ref(old, name, pin))
    lock = lockfile.read_lock(project.root)
    if lock and name in lock.sources:
        pinned = source if stays else replace(source, ref=pin, pull_request=None)
        asked = lockfile.source_request(configured.url, pinned)
        if lock.sources[name] != (entry := lockfile.LockedSource(asked, new.commit)):
            lock.sources[name] = entry
            changes.put(lockfile.NAME, read(project.root / lockfile.NAME), lockfile.encode(lock))
    return changes


def _with_pin(text: bytes, pin: str) -> bytes:
    """Comments and line ends stay."""
    mark = codecs.BOM_UTF8 if text.startswith(codecs.BOM_UTF8) else b""
    found = re.search(rb"(?:^|(?<=[\r\n]))[ \t]*(#\d+|[^#\s]\S*)", text := text.removeprefix(mark))
    return mark + text[: found.start(1)] + pin.encode() + text[found.end(1) :] if found else f"{pin}\n".encode()


def _with_ref(text: bytes, name: str, ref: str) -> bytes:
    document = tomlkit.parse(text.decode("utf-8-sig"))
    document["sources"][name]["ref"] = ref
    return tomlkit.dumps(document).encode("utf-8-sig" if text.startswith(codecs.BOM_UTF8) else "utf-8")
