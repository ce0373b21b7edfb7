"""The image of a shell: a step's own, with debuggers in a layer on top. No step runs in it, so no cache key changes."""

import shlex
from collections.abc import Sequence

from pipeline.common.locations import DATA
from pipeline.common.progress import Progress
from pipeline.execution.state import Run
from pipeline.imaging.recipe import OWN_FOLDER
from pipeline.model.plan import Recipe
from pipeline.model.record import BuiltImage
from pipeline.model.trees import Entry, Tree

_TOOLS = "/usr/local/lib/pipeline"
_GDB_SETTINGS = (
    "set breakpoint pending on",  # An extension is loaded long after Python has started.
    "set disable-randomization off",  # The engine forbids it, and gdb would warn at each start.
)


def with_debuggers(run: Run, key: str, progress: Progress, packages: Sequence[str] = ()) -> BuiltImage:
    """`key` names one of the plan's images. `packages` are more of the distribution's."""
    recipe, files = run.plan.images[key], {}
    lines = [
        f"RUN command -v gdb || install-packages gdb; mkdir -p /etc/gdb; "
        f"printf '%s\\n' {shlex.join(_GDB_SETTINGS)} >>/etc/gdb/gdbinit"
    ]
    if (script := DATA / "images/debuggers" / recipe.device).exists():
        files[name := f"{OWN_FOLDER}/debuggers/install-debuggers"] = Entry("exec", run.store.add_file(script))
        lines += [f"COPY {name} {_TOOLS}/", "RUN install-debuggers"]
    if packages:
        lines += [f"RUN install-packages {shlex.join(packages)}"]
    lines = [f"COPY {OWN_FOLDER}/base/host-ca.pem {_TOOLS}/", *lines, f"RUN rm {_TOOLS}/host-ca.pem"]
    image, _ = run.runtime.image(layer(recipe, run.made.images[key], lines, files), progress)
    run.made.images[f"{key} with debuggers"] = image  # So that it counts towards the images' size limit.
    return image


def layer(recipe: Recipe, image: BuiltImage, lines: Sequence[str], files: Tree) -> Recipe:
    """A recipe for more instructions on top of the built image. It stays on this machine."""
    dockerfile = "\n".join([f'SHELL ["/bin/bash", "{_TOOLS}/shell"]', *lines, ""])  # Podman does not inherit SHELL.
    return Recipe(
        device=recipe.device,
        base=image.tag,
        dockerfile=dockerfile,
        files=files,
        index_url=recipe.index_url,
        extra_index_urls=recipe.extra_index_urls,
    )
