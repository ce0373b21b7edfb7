"""`pipeline du`: what takes the disk, by project."""

import argparse
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from pipeline.common.errors import MachineError
from pipeline.common.locations import CONFIG, STATE, cache_folder
from pipeline.model.flags import add_project_flag
from pipeline.planning.loading import find
from pipeline.storage.projects import Projects
from pipeline.storage.store import Store
from pipeline.storage.usage import DiskUsage
from pipeline.storage.workspaces import Workspaces

_CACHE_PARTS = {
    **dict.fromkeys(("blobs", "results"), "step results"),
    **dict.fromkeys(("ccache", "remote-ccache"), "compiler cache"),
    **{name: name for name in ("mirrors", "downloads", "environments")},
    "caches": "steps' caches",
    "layers": "fetched layers of images",
}
_PROJECT_PARTS = {"work": "workspaces", "out": "results", "runs": "runs", "replay": "replays", "bisect": "bisections"}
_PROJECT_PARTS |= {"backups": "backups"}
_LARGEST_SHOWN = 5


class FolderUsage(msgspec.Struct, kw_only=True):
    path: str
    bytes: int
    parts: dict[str, int]


class ProjectUsage(FolderUsage, kw_only=True):
    workspaces: dict[str, int]
    images: list[str]


class ImagesUsage(msgspec.Struct, kw_only=True):
    bytes: int = 0
    tags: dict[str, int] = {}
    error: str | None = None


class Usage(msgspec.Struct, kw_only=True):
    version: int = 1
    bytes: int
    projects: list[ProjectUsage]
    cache: FolderUsage
    images: ImagesUsage


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the sizes in bytes, as JSON")
    add_project_flag(parser)


def run(arguments: argparse.Namespace) -> int:
    store, disk, images = Store(cache_folder()), DiskUsage(), _images()
    parts = _parts(store.folder, _CACHE_PARTS, disk)  # First, so that a file linked from a workspace counts here.
    cache = FolderUsage(path=_text(store.folder), bytes=sum(parts.values()), parts=parts)
    used = {each.root: sorted(each.images.keys() & images.tags.keys()) for each in Projects(store).all()}
    projects = [_project(root, used.get(root, []), disk) for root in project_roots(store, arguments.config)]
    projects.sort(key=lambda project: -project.bytes)
    total = cache.bytes + images.bytes + sum(project.bytes for project in projects)
    usage = Usage(bytes=total, projects=projects, cache=cache, images=images)
    print(msgspec.json.format(msgspec.json.encode(usage)).decode() if arguments.json else "\n".join(_lines(usage)))
    return 0


def project_roots(store: Store, config: Path | None) -> list[Path]:
    """The checkouts that have used this cache and still exist, and the one that we are in."""
    here = Path.cwd()
    current = [find(config).root] if config else [each for each in (here, *here.parents) if (each / CONFIG).exists()]
    roots = dict.fromkeys([*current[:1], *(project.root for project in Projects(store).all())])
    return [root for root in roots if (root / STATE).is_dir()]


def _project(root: Path, images: list[str], disk: DiskUsage) -> ProjectUsage:
    workspaces = Workspaces(root / STATE)
    sizes = {str(each.relative_to(workspaces.folder)): disk.of(each) for each in workspaces.all()}
    parts = _parts(root / STATE, _PROJECT_PARTS, disk, {"workspaces": sum(sizes.values())})
    return ProjectUsage(
        path=_text(root), bytes=sum(parts.values()), parts=parts, workspaces=_largest_first(sizes), images=images
    )


def _parts(
    folder: Path, names: Mapping[str, str], disk: DiskUsage, counted: Mapping[str, int] | None = None
) -> dict[str, int]:
    sizes = Counter(counted)
    for child in folder.glob("*"):
        sizes[names.get(child.name, "other")] += disk.of(child)
    return _largest_first(+sizes)


def _largest_first(sizes: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(sizes.items(), key=lambda item: (-item[1], item[0])))


def _images() -> ImagesUsage:
    from pipeline.runtimes.docker.engine import connect
    from pipeline.runtimes.docker.own_images import OwnImages

    try:
        images = OwnImages(connect())
        sizes = {tag: images.size([tag]) for tag in images.tags}
        return ImagesUsage(bytes=images.size(images.tags), tags=_largest_first(sizes))
    except MachineError as error:
        return ImagesUsage(error=str(error))


def _lines(usage: Usage) -> Iterator[str]:
    def line(size: int, level: int, text: str) -> str:
        return f"{f'{size / 1e9:.1f} GB' if size >= 1e9 else f'{size / 1e6:.1f} MB':>9}  {'  ' * level}{text}"

    for project in usage.projects:
        yield line(project.bytes, 0, f"project {project.path}")
        for part, size in project.parts.items():
            yield line(size, 1, part)
            largest = list(project.workspaces.items())[:_LARGEST_SHOWN] if part == "workspaces" else []
            yield from (line(own, 2, name) for name, own in largest)
    yield line(usage.cache.bytes, 0, f"cache {usage.cache.path}")
    yield from (line(size, 1, part) for part, size in usage.cache.parts.items())
    if usage.images.error:
        yield f"{'?':>9}  images: {usage.images.error}"
    else:
        yield line(usage.images.bytes, 0, "images, with each shared layer counted once")
    for tag, size in usage.images.tags.items():
        users = ", ".join(project.path for project in usage.projects if tag in project.images)
        yield line(size, 1, f"{tag}, used by {users or 'no known project'}")
    yield line(usage.bytes, 0, "in all")


def _text(path: Path) -> str:
    return str(path).encode(errors="replace").decode()
