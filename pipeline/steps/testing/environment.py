"""What every test process starts with, whatever its runner."""

import re
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from pipeline.steps.context import StepContext
from pipeline.storage.files import remove

_AGENT = Path(__file__).parent / "agent"
_PATH_FILE = (
    "import os, sys; site = os.path.join(os.path.dirname(sys.prefix), 'scratch', 'site'); "
    "site in sys.path or sys.path.insert(0, site)\n"
)
"""A test may start Python with its own PYTHONPATH, so a .pth file in the virtualenv adds our folder too."""
_START = """\
for site in "$0"/../../venv/lib/python*/site-packages; do
  ln -s ../../../../scratch/site/nox_pipeline.pth "$site/" 2>/dev/null  # Another worker may have been first.
done
PYTHONPATH="$0${PYTHONPATH:+:$PYTHONPATH}" exec "$@"
"""


class Environment:
    def __init__(self, context: StepContext) -> None:
        self._context = context
        selection = context.inputs.selection
        # The ids of tests parametrised from a set depend on the hash seed, and must be the same on all shards.
        self.seed = context.seed if selection.shard[1] == 1 or selection.replay else 0
        self.extra: dict[str, str] = {}
        """More variables for every process."""
        self.site = context.scratch / "site"
        self.site.mkdir()
        for source in _AGENT.glob("testing_*.py"):  # Under names that no module of a project has.
            shutil.copyfile(source, self.site / source.name.replace("testing_", "nox_pipeline_"))
        (self.site / "nox_pipeline_startup.py").rename(self.site / "sitecustomize.py")
        empty = ["-"] if context.wheels and not any(self.installed.values()) else []  # The agent's NO_MODULES.
        (self.site / "installed").write_text("\n".join([*self.installed, *empty]), "utf-8")
        (self.site / "nox_pipeline.pth").write_text(_PATH_FILE, "utf-8")

    @cached_property
    def installed(self) -> dict[str, list[str]]:
        """The modules of the installed wheels, as their files by top-level name."""
        modules: dict[str, list[str]] = {}
        for wheel in self._context.wheels:
            with suppress(InvalidWheelFilename):  # The package named like the wheel counts even if the wheel lacks it.
                modules.setdefault(parse_wheel_filename(wheel.name)[0].replace("-", "_"), [])
            if zipfile.is_zipfile(wheel):  # The installer reports one that is not.
                with zipfile.ZipFile(wheel) as archive:
                    for member in archive.namelist():
                        path = re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", member)
                        name = path.partition("/")[0] if "/" in path else path.partition(".")[0]
                        if name.isidentifier() and path.endswith((".py", ".so")):
                            modules.setdefault(name, []).append(path)
        return modules

    def command(self, argv: Sequence[str]) -> list[str]:
        """The command, with our `sitecustomize` before whatever the image and the step put on PYTHONPATH."""
        return ["bash", "-c", _START, self._context.inside(self.site), *argv]

    def close(self) -> None:
        """Leave the wheels' environment as it was installed, so that the next run can keep it."""
        root = self._context.root.resolve()
        for folder in root.glob("venv/lib/python*/site-packages"):
            if folder.resolve() == folder:  # A link that the tests left could lead anywhere.
                remove(folder / "nox_pipeline.pth")

    def variables(self, own: Mapping[str, str]) -> dict[str, str]:
        """The environment variables of one process. `own` are those that its runner sets."""
        defaults = {"PYTHONHASHSEED": str(self.seed % 2**32), "PYTHONUNBUFFERED": "1"}
        return {
            **{name: value for name, value in defaults.items() if name not in self._context.inputs.env},
            **own,
            **self.extra,
            "PIPELINE_SEED": str(self.seed),
        }
