"""What pipeline.toml asks of one image."""

from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from pipeline.common.network import is_remote, local_path
from pipeline.imaging.requirements import read_requirements
from pipeline.model.config.base import Image, Tools
from pipeline.model.config.decode import BadKey
from pipeline.model.config.file import Config, Target
from pipeline.model.config.matrix import merged_images
from pipeline.model.trees import Entry, Tree
from pipeline.storage.store import Store


@dataclass(frozen=True)
class ImageRequest:
    name: str
    target: Target
    image: Image
    """`[image]` joined with the target's. `pip` includes the requirements files, and `find-links` has only URLs."""
    refresh: float | None
    """It is not in `image`, since it does not change what is asked for."""
    tools: Tools
    linked_files: Tree
    """The files in the local folders among `find-links`."""
    project_files: Tree
    project_folder: Path


def read_request(
    config: Config, name: str, tools: Tools, files: Tree, store: Store, root: Path, tree: Path
) -> ImageRequest:
    """The image of the target `name`, with a step's tools on top. `files`, `root` and `tree` are the project's."""
    target = config.target(name)
    image = merged_images(config.image, target.image)
    folders = [root / local_path(link) for link in image.find_links if not is_remote(link)]
    for folder in folders:
        if not folder.is_dir():
            raise BadKey("image.find-links", f"{folder} is not a folder")
    linked = {f.name: Entry("file", store.add_file(f)) for folder in folders for f in folder.iterdir() if f.is_file()}
    pip = (*image.pip, *(line for file in image.requirements for line in read_requirements(tree / file)))
    links = tuple(filter(is_remote, image.find_links))
    asked = replace(image, pip=pip, requirements=(), find_links=links, pre=image.pre or None, refresh=None)
    return ImageRequest(name, target, asked, image.refresh, tools, linked, files, tree)
