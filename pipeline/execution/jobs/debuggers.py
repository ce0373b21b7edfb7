"""The image of a shell: a step's own, with debuggers in a layer on top. No step runs in it, so no cache key changes."""

import shlex
import sys
from collections.abc import Sequence

from pipeline.common.errors import MachineError, WorkFailed
from pipeline.common.progress import Progress
from pipeline.execution.state import Run
from pipeline.imaging.recipe import IMAGE_FOLDER, OWN_FOLDER, script_files
from pipeline.model.plan import Recipe
from pipeline.model.record import BuiltImage
from pipeline.model.trees import Entry, Tree

_GDB_SETTINGS = (
    "set breakpoint pending on",  # An extension is loaded long after Python has started.
    "set disable-randomization off",  # The engine forbids it, and gdb would warn at each start.
)


def with_debuggers(run: Run, key: str, progress: Progress, packages: Sequence[str] = ()) -> BuiltImage:
    """`key` names one of the plan's images. `packages` are more of the distribution's.

    Without a network the shell must still open, so a part that cannot be installed only gets a warning.
    """
    recipe, image = run.plan.images[key], run.outputs.images[key]
    settings = f"mkdir -p /etc/gdb; printf '%s\\n' {shlex.join(_GDB_SETTINGS)} >>/etc/gdb/gdbinit"
    parts: dict[str, tuple[list[str], Tree]] = {
        "gdb": ([f"RUN command -v gdb || install-packages gdb; {settings}"], {})
    }
    for script in script_files(recipe.device, f"{recipe.device}/debuggers"):
        name = f"{OWN_FOLDER}/debuggers/{script.name}"
        lines = [f"COPY {name} {IMAGE_FOLDER}/", f"RUN {script.name}"]
        parts[f"the tools for {recipe.device}"] = lines, {name: Entry("exec", run.store.add_file(script))}
    if packages:
        parts[", ".join(packages)] = [f"RUN install-packages {shlex.join(packages)}"], {}
    for what, (lines, files) in parts.items():
        lines = [f"COPY {OWN_FOLDER}/base/host-ca.pem {IMAGE_FOLDER}/", *lines, f"RUN rm {IMAGE_FOLDER}/host-ca.pem"]
        try:
            image, _ = run.runtime(key).image(layer(recipe, image, lines, files), progress)
        except (WorkFailed, MachineError) as error:
            print(run.masker(f"warning: {what} could not be installed: {error}"), file=sys.stderr)
    return image


def layer(recipe: Recipe, image: BuiltImage, lines: Sequence[str], files: Tree) -> Recipe:
    """A recipe for more instructions on top of the built image. It stays on this machine."""
    dockerfile = "\n".join(
        [f'SHELL ["/bin/bash", "{IMAGE_FOLDER}/shell"]', *lines, ""]
    )  # Podman does not inherit SHELL.
    return Recipe(
        device=recipe.device,
        base=image.tag,
        dockerfile=dockerfile,
        files=files,
        index_url=recipe.index_url,
        extra_index_urls=recipe.extra_index_urls,
    )
