"""`--runtime host`: runs steps without a container, with this machine's compilers, as on macOS."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import msgspec

from pipeline import devices
from pipeline.agent.git import inherited_environment
from pipeline.common.errors import MachineError, WorkFailed
from pipeline.common.locations import PACKAGE
from pipeline.common.network import HostNetwork
from pipeline.common.progress import Progress
from pipeline.imaging.recipe import SETS
from pipeline.imaging.requirements import pip_variables
from pipeline.model.plan import Recipe
from pipeline.model.record import BuiltImage
from pipeline.model.trees import digest_of
from pipeline.runtimes.base import Command, Exit, Runtime
from pipeline.runtimes.host_paths import on_host
from pipeline.runtimes.host_toolkit import compiler_versions
from pipeline.runtimes.processes import call, supervise
from pipeline.storage.files import file_digest, real_folder, remove
from pipeline.storage.folders import Folder
from pipeline.storage.locks import locked
from pipeline.storage.store import Store

_TOOLCHAIN = (
    *("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "PKG_CONFIG_PATH", "CONDA_PREFIX"),
    *("CC", "CXX", "SDKROOT", "DEVELOPER_DIR", "LANG", "PYENV_ROOT"),
    *("CUDA_HOME", "CUDA_PATH", "CUDACXX", "MUSA_HOME", "ROCM_PATH", "ROCM_HOME"),
)
"""The host's variables that every step gets, in place of an image's. Others need `pass-env`."""

_LIST_PACKAGES = """
import json, sys
from importlib import metadata
found = {"pip:%s" % d.metadata["Name"].lower(): d.version for d in reversed(list(metadata.distributions()))}
print(json.dumps(dict(found, python=sys.version)))
"""


class HostRuntime(Runtime):
    def __init__(self, store: Store, network: HostNetwork) -> None:
        super().__init__(store, network)
        self._linking = threading.Lock()
        self._toolchain = {name: os.environ[name] for name in _TOOLCHAIN if name in os.environ}

    def image(self, recipe: Recipe, progress: Progress, *, refresh: bool = False) -> tuple[BuiltImage, bool]:
        """A virtual environment with the recipe's Python packages on top of the host's. Nothing else is installed."""
        python = _python(recipe.python)
        sets = {path: e for path, e in recipe.files.items() if path.startswith((f"{SETS}/project/", f"{SETS}/step/"))}
        name = digest_of([python, sets, recipe.linked_files, recipe.index_url, recipe.extra_index_urls])[:20]
        folder = self._store.folder / "environments" / name
        with locked(self._store.lock_path(name), progress.cancelled):
            complete = folder / "complete"
            if built := refresh or not complete.exists() or self.is_outdated(recipe, complete.stat().st_mtime):
                remove(folder)
                links = {f"links/{file}": entry for file, entry in recipe.linked_files.items()}
                Folder(folder / "context", folder / "files", self._store).sync(sets | links)
                progress.retrying(lambda: self._install(python, folder, recipe, progress))
                complete.touch()
                self._store.grew = True
            folder.touch()
        listing = subprocess.run([folder / "venv/bin/python", "-c", _LIST_PACKAGES], capture_output=True, cwd=folder)
        if listing.returncode:
            remove(folder)
            raise MachineError(f"the environment {folder} was damaged and has been dropped. Run again.")
        packages = msgspec.json.decode(listing.stdout, type=dict[str, str]) | self._tools()
        path = os.pathsep.join([str(folder / "venv/bin"), self._toolchain.get("PATH", os.defpath)])
        packages |= compiler_versions(recipe, self._toolchain | {"PATH": path}, progress)
        base = f"{platform.platform()} {digest_of(self._toolchain)[:12]}"
        return BuiltImage(tag="host", id=str(folder / "venv"), base=base, packages=packages), built

    def _tools(self) -> dict[str, str]:
        """The hash of each build tool, so that upgrading one changes the cache keys, as a rebuilt image would."""
        tools = {
            tool: shutil.which(tool) for tool in ("cc", "c++", "nvcc", "mcc", "hipcc", "cmake", "ninja", "make", "ld")
        }
        tools |= {name: shutil.which(self._toolchain[name]) for name in ("CC", "CXX") if name in self._toolchain}
        return {f"host:{tool}": file_digest(path)[:12] for tool, path in tools.items() if path}

    def _install(self, python: str, folder: Path, recipe: Recipe, progress: Progress) -> None:
        folders = [path.as_uri() for path in (folder / "context/links", *self._network.link_folders) if path.exists()]
        env = inherited_environment() | pip_variables(self._network, recipe, folders)
        commands = [[python, str(PACKAGE / "agent/layered_venv.py"), str(folder / "venv")]]
        for requirements in sorted((folder / "context" / SETS).glob("*/requirements.txt")):
            commands.append([str(folder / "venv/bin/python"), "-m", "pip", "install", "-r", str(requirements)])
        for command in commands:
            call(command, folder, env, progress, "installing the image's Python packages failed", WorkFailed)

    def run(self, command: Command, output: Callable[[bytes], None], must_stop: Callable[[], bool]) -> Exit:
        with self._prepared(command) as (argv, env):
            return supervise(argv, command.root / command.workdir, env, output, must_stop, command.writable_folders)

    def interact(self, command: Command) -> int:
        with self._prepared(command) as (argv, env):
            return subprocess.run(argv, cwd=command.root / command.workdir, env=env).returncode

    @contextmanager
    def _prepared(self, command: Command) -> Iterator[tuple[list[str], dict[str, str]]]:
        """Yields the argv and environment. Mounts become symbolic links, and /pipeline becomes the workspace's path."""
        import tempfile

        with self._linking:  # The workers of a test step share a workspace.
            for mount in command.mounts:
                link = real_folder(command.root, os.path.dirname(mount.target)) / os.path.basename(mount.target)
                if link.resolve() != mount.source.resolve():
                    remove(link)
                    link.symlink_to(mount.source)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
            env = self._toolchain | {"TMPDIR": temporary, "GIT_CEILING_DIRECTORIES": str(command.root)}
            env["PATH"] = os.pathsep.join([*self._program_folders(command.image), env.get("PATH", os.defpath)])
            env |= {name: on_host(value, command.root) for name, value in command.env.items()}
            env |= devices.get(command.device).assign(command.gpus, None).env
            in_scripts = self._without_special_characters(command.root)
            words = pairwise(["", *command.wrapped_argv()])
            yield [on_host(word, in_scripts if before == "-c" else command.root) for before, word in words], env

    def _program_folders(self, image: BuiltImage) -> list[str]:
        return [f"{image.id}/bin", "/usr/lib/ccache"]

    def _without_special_characters(self, root: Path) -> Path:
        """The workspace, or a link to it if a shell would split or expand its path, as in `cd /pipeline/src`."""
        if shlex.quote(str(root)) == str(root):
            return root
        link = real_folder(self._store.folder, "workspaces") / digest_of(os.fsencode(root))[:16]
        with suppress(FileExistsError):
            link.symlink_to(root)
        return link


def _python(version: str | None) -> str:
    """A name on PATH does not show whether a Python is free-threaded, so each is asked."""
    if version is None:
        return sys.executable
    number, free_threaded = version.removesuffix("t"), version.endswith("t")
    if f"{platform.python_version()}.".startswith(f"{number}.") and free_threaded == ("t" in sys.abiflags):
        return sys.executable
    name = f"python{'.'.join(number.split('.')[:2])}"
    for found in filter(None, map(shutil.which, (name, f"{name}t"))):
        asked = subprocess.run([found, "-ISc", "import sys; print(sys.abiflags)"], capture_output=True)
        if asked.returncode == 0 and free_threaded == (b"t" in asked.stdout):
            return found
    raise MachineError(f"the target needs Python {version}, and --runtime host finds none on PATH")
