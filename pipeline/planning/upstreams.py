"""From a configured source to its SourcePlan on one target."""

from pathlib import Path

from msgspec.structs import replace

from pipeline.model.config.file import PatchFolder, Source
from pipeline.model.expressions import holds
from pipeline.model.plan import Patch, SourcePlan, TargetPlan
from pipeline.model.project import Project
from pipeline.planning.lockfile import source_request
from pipeline.planning.variables import at_key, target_variables
from pipeline.sources.pin_files import parse_pin, parse_ref
from pipeline.sources.resolve import absolute_url
from pipeline.sources.series import read_series, require_no_stray_patch
from pipeline.storage.files import read_text
from pipeline.storage.store import Store


def configured_folders(source: Source) -> list[PatchFolder]:
    return [PatchFolder(path=each) if isinstance(each, str) else each for each in source.patches]


def patch_folders(name: str, target: TargetPlan, project: Project) -> list[str]:
    """Those that apply to the target, in order."""
    folders = configured_folders(project.config.sources[name])
    with at_key(f"sources.{name}.patches"):
        return [f.path for f in folders if f.when is None or holds(f.when, target_variables(target))]


def make_source(name: str, target: TargetPlan, project: Project, checkout: str | None, store: Store) -> SourcePlan:
    source = project.config.sources[name]
    configured = [folder.path for each in project.config.sources.values() for folder in configured_folders(each)]
    patches: list[Patch] = []
    with at_key(f"sources.{name}.patches"):
        for folder in patch_folders(name, target, project):
            patches += read_series(project.tree, folder, store)
            require_no_stray_patch(project.tree, folder, configured)
    pin = default = parse_ref(source.ref.strip(), f"{project.root / project.file}: sources.{name}.ref")
    if source.pin_file and (file := project.tree / source.pin_file).exists():
        pin = parse_pin(read_text(file), str(file))
    planned = SourcePlan(
        url=absolute_url(source.url, project.root),
        ref=pin.ref or default.ref or "HEAD",
        pull_request=pin.pull_request,
        submodules=source.submodules,
        patches=tuple(patches),
    )
    planned = replace(planned, asked=source_request(source.url, planned))
    if checkout is None:
        return planned
    return replace(planned, url=str(Path(checkout).expanduser().resolve()), ref="HEAD", pull_request=None, local=True)
