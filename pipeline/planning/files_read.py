"""The files that shape a build and are read from the disk, whether or not git ignores them."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import jinja2
import jinja2.meta

from pipeline.common.network import is_remote, local_path
from pipeline.imaging.requirements import read_requirements
from pipeline.model.config.base import Image
from pipeline.model.plan import SourcePlan
from pipeline.model.project import Project
from pipeline.planning import lockfile
from pipeline.planning.outline import Outline
from pipeline.planning.release import is_verifier
from pipeline.planning.upstreams import patch_folders
from pipeline.storage.files import read_text


def files_read(project: Project, outline: Outline, sources: Mapping[str, Mapping[str, SourcePlan]]) -> set[Path]:
    """`sources` are by target and name."""
    tree, config = project.tree, project.config
    found = {tree / project.file, tree / lockfile.NAME}
    for target, own in sources.items():
        for name, source in own.items():
            series = (f"{folder}/series" for folder in patch_folders(name, outline.targets[target], project))
            paths = [config.sources[name].pin_file, *series, *(patch.name for patch in source.patches)]
            found |= {tree / path for path in paths if path}
    images = [config.image, *(config.target(name).image for name in outline.targets)]
    found |= {path for image in images for path in _of_image(image, tree)}
    # A folder outside the project is a part of the machine, like a package index.
    folders = {project.root / local_path(link) for image in images for link in image.find_links if not is_remote(link)}
    folders |= {Path(m) for job in outline.jobs if not (job.skip or is_verifier(job)) for m in job.mounts.values()}
    for folder in (folder for folder in folders if folder.resolve().is_relative_to(tree)):
        found |= {folder, *folder.rglob("*")}
    return {path for path in found if path.is_file()}


def _of_image(image: Image, tree: Path) -> list[Path]:
    opened: list[Path] = []
    for file in image.requirements:
        list(read_requirements(tree / file, opened))
    templates = [image.template] if image.template else []
    for name in templates:
        templates += {*_included_by(tree / name)} - {*templates}
    return [*opened, *(tree / name for name in templates)]


def _included_by(template: Path) -> Iterator[str]:
    if template.is_file():
        with suppress(jinja2.TemplateSyntaxError):  # Rendering reports that, if it uses the template.
            parsed = jinja2.Environment().parse(read_text(template))
            yield from filter(None, jinja2.meta.find_referenced_templates(parsed))
