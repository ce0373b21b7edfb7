"""Plants a user's file in every folder that commands write to, runs random commands, and looks for the files again.

Commands run in this process, on the host. `develop`, `devcontainer` and `setup` need an engine, and are left out.
"""

import hashlib
import os
import random
import re
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from pipeline.execution import runner
from pipeline.model.record import BuiltImage
from pipeline.runtimes.host import HostRuntime
from pipeline.steps.analyze import analyser
from pipeline.storage import ownership, run_folders
from tests.support.diffs import diff
from tests.support.inprocess import exit_code
from tests.support.projects import Project, commit, git, write

CONFIG = """
[cache]
max-size = "40k"
max-workspace-size = "1k"
[options]
n = 0
[sources.up]
url = "../up"
ref = "v1"
patches = "patches"
[downloads.data]
url = "{data}"
sha256 = "{sha256}"
[steps.build]
sources = []
run = '''cd "$PIPELINE_OUT"; mkdir -p lib demo-1.dist-info; echo $PIPELINE_OPTION_N >lib/file$PIPELINE_OPTION_N
printf 'Metadata-Version: 2.1\\nName: demo\\nVersion: 1\\n' >demo-1.dist-info/METADATA
printf 'Wheel-Version: 1.0\\nTag: py3-none-any\\n' >demo-1.dist-info/WHEEL
python -Im zipfile -c demo-1-py3-none-any.whl demo-1.dist-info'''
[steps.test]
kind = "scripts"
needs = ["build"]
sources = []
env.PIPELINE_NATIVE_STACKS = "0"
scripts.one = {{ run = 'printf "SF:noxfile.py\\nDA:1,1\\nend_of_record\\n" >lcov', lcov = "lcov" }}
[steps.fail]
default = false
sources = []
run = "false"
[steps.compile]
default = false
sources = []
run = "echo 'int a;' >a.c; cc -c a.c"
[steps.probe]
default = false
run = 'test ! -e "$PIPELINE_SOURCE_UP/bad"'
[steps.publish]
kind = "publish"
needs = ["build"]
"""
HOST = "--runtime host"
COMMANDS = {
    "run": f"run build-cpu {HOST} --set n={{n}}",
    "run, with coverage": f"run test-cpu {HOST} --coverage",
    "report": "report",
    "report -o": "report -o {folder}",
    "run, failing": f"run fail-cpu {HOST}",
    "repro": f"repro {HOST} --allow-network --allow-credentials",
    "run patch": f"run patch-cpu {HOST}",
    "run --export": f"run build-cpu {HOST} --export ../export",
    "run --import": f"run test-cpu {HOST} --import ../export",
    "run publish": f"run publish {HOST} --publish-despite untested",
    "why": f"why build-cpu {HOST}",
    "shell": f"shell build-cpu {HOST}",
    "compdb": f"compdb compile-cpu {HOST}",
    "patches edit": "patches edit",
    "patches edit --force": "patches edit --force",
    "patches check": "patches check",
    "patches save": "patches save",
    "bisect": f"bisect probe-cpu {HOST} --source up --runs 1",
    "matrix --export": "matrix --export {folder}",
    "workflow": "workflow",
    "workflow -o": "workflow -o {folder}/ci.yml",
    "analyze -o": "analyze none.bc -o {folder}/junit.xml --dot {folder}/graph.dot",
    "init": "init ../docs",
    "check": "check --static {folder}",
    "du": "du",
    "run --export, anywhere": f"run build-cpu {HOST} --export {{folder}}",
    "lock": "lock",
    "clean --max-size": "clean --max-size 1k",
    "clean TARGET": "clean cpu",
    "clean": "clean",
    "clean --cache": "clean --all-projects --cache",
}
WITHOUT_FIX = {
    "backups": lambda: mock.patch.object(ownership, "_may_go", return_value=True),
    "results": lambda: mock.patch.object(ownership, "set_aside"),
    "cache": lambda: mock.patch.object(ownership, "_CACHE_ENTRY", re.compile(r"\w+/[^/]+(?=/|$)")),
}
"""Each makes the one place take a user's files for ours."""
_NOT_THE_USERS = re.compile(
    r"/\.git$|/\.pipeline/(work|memory|bisect|replay)$|/(downloads|mirrors|environments|ccache)/([\w-]*-)?[0-9a-f]+$"
)
"""git's own folders, workspaces, and the inside of a cache entry."""
_MAY_BE_MOVED = re.compile(r"/\.pipeline/(runs/\d[^/]*|out/publish|out/cpu/[^/]+)/")
_OUTPUTS = ("out/**/*", "runs/2*/report.html", "report/**/*", "../pipeline.lock", "../.github/**/*.yml")


def use_the_host(monkeypatch):
    """No image is built, the analyser is a stand-in, and few runs are kept, so that old ones are removed."""
    image = BuiltImage(tag="", id=sys.prefix, base="")
    monkeypatch.setattr(runner, "open_runtime", lambda name, *rest: HostRuntime(*rest))
    monkeypatch.setattr(HostRuntime, "image", lambda *_, **__: (image, False))
    monkeypatch.setattr(analyser, "run_on_host", lambda *_: SimpleNamespace(depends={}, warnings=[]))
    monkeypatch.setattr(run_folders, "KEPT", 3)


def sequences(top, seed, count):
    """Every command once, so that all folders exist, and then `count` sequences of three. Returns the World."""
    world = World(top, seed)
    for name in [*COMMANDS, *world.random.choices(list(COMMANDS), k=3 * count)]:
        world.run(name)
    return world


class World:
    """A project, its upstream, a cache folder, and a folder for output."""

    def __init__(self, top, seed):
        self.top, self.random, self.planted, self.exits = Path(top), random.Random(seed), {}, Counter()
        self.losses = []
        commit(self.top / "up", {"lib.txt": "one\n", ".gitignore": "*.mine\n"})
        git(self.top / "up", "tag", "v1")
        commit(self.top / "up", {"bad": ""})
        write(self.top, {"data": "data", "output/coverage/sources.json": "{}", "docs/pyproject.toml": ""})
        cache = self.top / self.random.choice(["cache", "project/cache", "output"])
        self.project = Project(self.top / "project", cache, {"DOCKER_HOST": f"unix://{top}/no-engine"})
        config = CONFIG.format(data=self.top / "data", sha256=hashlib.sha256(b"data").hexdigest())
        files = {"noxfile.py": "import pipeline\npipeline.register()\n", ".gitignore": "*.mine\n*~\n"}
        self.project.configure(config, {"patches/1.patch": diff("lib.txt", "one\n", "two\n"), **files})
        commit(self.project.root)

    def run(self, name):
        self._plant()
        folder = self.random.choice(["../output", "docs", "../new"])
        words = COMMANDS[name].format(n=self.random.randrange(3), folder=folder).split()
        self.exits[name, exit_code(self.project, *words)] += 1
        self.losses += [f"`pipeline {' '.join(words)}` lost {path.relative_to(self.top)}" for path in self._lost()]

    def _plant(self):
        for folder, below, _ in os.walk(self.top):
            below[:] = sorted(name for name in below if not _NOT_THE_USERS.search(f"{folder}/{name}"))
            below[:] = [name for name in below if name != "backups"]
            if Path(folder) != self.top / "export":  # It would be refused, as the other folders for output are.
                self._write(Path(folder, "notes.mine"))
        state, made = self.project.root / ".pipeline", []
        for place, globs in [(state, _OUTPUTS), (self.top, ["export/run/*", "output/*.*", "new/**/*"])]:
            made += sorted(file.resolve() for glob in globs for file in place.glob(glob) if file.is_file())
        if made := [file for file in made if not file.name.startswith(".") and not file.name.endswith("~")]:
            self._write(self.random.choice(made))

    def _write(self, path):
        """A new file, or an edit to one that a command wrote."""
        if path not in self.planted:
            mark = b"\n# The user's, %x\n" % self.random.getrandbits(64)
            if path.name == "pipeline.lock":  # It must stay readable, or most commands would stop at once.
                mark = bytes(self.random.choices(b" \n", k=64))
            with path.open("ab") as file:
                file.write(mark)
            self.planted[path] = path.read_bytes()

    def _lost(self):
        """A file may become a backup only if it was in the way. Backups must stay too."""
        gone = [path for path, data in self.planted.items() if not (path.is_file() and path.read_bytes() == data)]
        named = self.top.rglob("*") if gone else ()
        backups = {file.read_bytes(): file for file in named if re.search(r"\.~\d+~", str(file)) and file.is_file()}
        for path in gone:
            data = self.planted.pop(path)
            if data in backups and (path.name != "notes.mine" or _MAY_BE_MOVED.search(str(path))):
                self.planted[backups[data]] = data
            else:
                yield path
