"""Checks that the host's GPU compiler belongs to the toolkit that a target asks for."""

import os
import re
import shutil
from collections.abc import Mapping

from pipeline import devices
from pipeline.common.errors import MachineError
from pipeline.common.progress import Progress
from pipeline.devices.vendors import tool_output
from pipeline.model.plan import Recipe


def compiler_versions(recipe: Recipe, env: Mapping[str, str], progress: Progress) -> dict[str, str]:
    """The toolkit of each GPU compiler that a build with these variables may pick. Refuses one that is not wanted."""
    if (build := devices.get(recipe.device).BUILD) is None:
        return {}
    # Build tools disagree: make takes the one on PATH, CMake reads CUDACXX, and PyTorch reads CUDA_HOME.
    named = {"PATH": build.compiler} | {
        name: pattern.format(env[name]) for name, pattern in build.compiler_variables.items() if env.get(name)
    }
    found = {name: path for name, each in named.items() if (path := shutil.which(each, path=env.get("PATH")))}
    if not found and os.path.exists(build.default_compiler):
        found = {"its default place": build.default_compiler}
    if recipe.toolkit and not found:  # A runner that only tests needs none.
        progress.log(f"the host has no {build.compiler}, so nothing shows that its toolkit is {recipe.toolkit}")
    versions = {}
    for origin, path in found.items():
        match = re.search(build.version_pattern, tool_output(path, "--version"))
        versions[f"host:{build.compiler} from {origin}"] = version = match[1] if match else "unknown"
        if recipe.toolkit and not f"{version}.".startswith(".".join(recipe.toolkit.split(".")[:2]) + "."):
            has = f"is version {version}" if match else "does not tell its version"
            raise MachineError(
                f"the target needs toolkit {recipe.toolkit}, but the host's {path} (from {origin}) {has}. "
                "--runtime host installs no toolkit: select the right one on the host, or change `toolkit`."
            )
    return versions
