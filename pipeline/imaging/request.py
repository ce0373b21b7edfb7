"""What pipeline.toml asks of one image."""

from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import asdict, replace

from pipeline.common.network import is_remote, local_path
from pipeline.imaging.requirements import read_requirements
from pipeline.model.config.base import Image, Tools
from pipeline.model.config.decode import BadKey
from pipeline.model.config.file import Config, Target
from pipeline.model.trees import Entry, Tree
from pipeline.storage.store import Store


@dataclass(frozen=True)
class ImageRequest:
    name: str
    target: Target
    image: Image
    """`[image]` joined with the target's. `pip` includes the requirements files, and `find-links` has only URLs."""
    tools: Tools
    linked_files: Tree
    """The files in the local folders among `find-links`."""
    project_files: Tree
    project_folder: Path


def read_request(
    config: Config, name: str, tools: Tools, files: Tree, store: Store, root: Path, tree: Path
) -> ImageRequest:
    """The image of the target `name`, with a step's tools on top. `files`, `root` and `tree` are the project's."""
    target, common = config.target(name), asdict(config.image)
    keys = asdict(target.image).items()
    image = Image(**{key: common[key] + own if isinstance(own, tuple) else own or common[key] for key, own in keys})
    folders = [root / local_path(link) for link in image.find_links if not is_remote(link)]
    for folder in folders:
        if not folder.is_dir():
            raise BadKey("image.find-links", f"{folder} is not a folder")
    linked = {f.name: Entry("file", store.add_file(f)) for folder in folders for f in folder.iterdir() if f.is_file()}
    pip = (*image.pip, *(line for file in image.requirements for line in read_requirements(tree / file)))
    image = replace(image, pip=pip, requirements=(), find_links=tuple(filter(is_remote, image.find_links)))
    return ImageRequest(name, target, image, tools, linked, files, tree)
