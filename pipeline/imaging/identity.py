"""What an image says of itself, so that a machine with no engine can find it, check it and run commands in it."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import msgspec

from pipeline.imaging.recipe import IMAGE_FOLDER, recipe_digest
from pipeline.model.plan import Recipe
from pipeline.model.record import BuiltImage
from pipeline.model.trees import digest_of

FILE = f"{IMAGE_FOLDER}/identity"
"""The hash of its recipe, its base and then its variables, each ended by a NUL."""

# The builder adds the variables that are left out. A proxy's may hold a password.
_WRITE = rf"""{{ printf '%s\0' "$@"; for name in $(compgen -e); do case ${{name,,}} in
*_proxy|hostname|home|pwd|oldpwd|shlvl|_) ;; *) printf '%s=%s\0' "$name" "${{!name}}";; esac; done; }} >{FILE}"""


class Inventory(msgspec.Struct):
    packages: dict[str, str]
    pins: dict[str, tuple[str, ...]]
    resolved: float = 0


@dataclass(frozen=True)
class Identity:
    recipe: str
    env: dict[str, str]
    image: BuiltImage


def instruction(recipe: Recipe, base: str) -> str:
    """The last one of every Dockerfile. No template can have it, since it holds their hash."""
    return f"\nRUN {json.dumps(['bash', '-c', _WRITE, 'identity', recipe_digest(recipe), base])}\n"


def recipe_tag(recipe: Recipe, machine: str) -> str:
    """In a registry: the last image that was pushed for the recipe. The usual tag takes an engine to work out."""
    return f"{recipe.device}-recipe-{digest_of([recipe_digest(recipe), machine])[:20]}"


def read_identity(root: Path) -> Identity | None:
    """Of the image whose files are at `root`. None if it is none of ours."""
    folder = root / IMAGE_FOLDER.lstrip("/")
    try:
        recipe, base, *variables = os.fsdecode((root / FILE.lstrip("/")).read_bytes()).removesuffix("\0").split("\0")
        inventory = msgspec.json.decode((folder / "inventory.json").read_bytes(), type=Inventory)
        if (folder / "resolved").exists():
            inventory.resolved = float((folder / "resolved").read_text())
    except (FileNotFoundError, ValueError, msgspec.DecodeError):
        return None
    content = digest_of([recipe, base, inventory])
    image = BuiltImage(tag=f"recipe-{recipe[:20]}", id=content, base=base, **msgspec.structs.asdict(inventory))
    return Identity(recipe, dict(variable.partition("=")[::2] for variable in variables), image)
