"""Random edits to a small project. After each, a run with the caches must equal a build in a copy that has none."""

import os
import random
import shutil
import subprocess
from collections import Counter
from itertools import product
from typing import NamedTuple
from unittest import mock

import msgspec

from pipeline.execution.preparing.step_files import StepFiles
from pipeline.model.inputs import StepInputs
from pipeline.sources.mirrors import Mirror
from tests.support.diffs import diff
from tests.support.projects import Project, commit, git, write

SOURCE = """
[sources.up]
url = "../up"
ref = "main"
patches = "patches"
"""
PORT = """
[steps.port]
inputs = ["port.sh"]
options = []
workdir = "up"
run = '. "$PIPELINE_SRC/port.sh"'
"""
BUILD_SCRIPT = """
cmake -S . -B "$PIPELINE_BUILD/cmake" > /dev/null
make -s
("$PIPELINE_BUILD/program"; ls "$PIPELINE_BUILD/cmake/generated") > "$PIPELINE_OUT/printed"
"""
BUILD = f"""
[steps.build]
inputs = ["Makefile", "CMakeLists.txt", "src"]
run = '''{BUILD_SCRIPT}'''
"""
LOOK = """
[steps.look]
inputs = ["look.sh", "src", "notes"]
run = ". ./look.sh"
"""
WITH_GIT = 'git = true\nfail-if-dirty = true\nmounts.data = "../data"\n'
AFTER_PORT = 'needs = ["port"]\n'
CMAKE = """
cmake_minimum_required(VERSION 3.18)
project(p NONE)
option(SWITCH "" %s)
configure_file(src/switch.h.in switch.h)
file(STRINGS src/operators names)
foreach(name ${names})
  file(WRITE ${CMAKE_BINARY_DIR}/generated/${name}.h "#define HAS_${name} 1\\n")
endforeach()
"""
INTERFACE = "export module limits;\nexport inline constexpr int limit = %d;\n"
FILES = {
    "CMakeLists.txt": CMAKE % "OFF",
    "Makefile": b"""B = $(PIPELINE_BUILD)
UP = $(or $(PIPELINE_SOURCE_UP),src/no-up)
INCLUDES = -Isrc/first -Isrc/second -I$(UP) -I$B/cmake
$B/program: $(patsubst src/%.c,$B/%.o,$(wildcard src/*.c)) $B/limits.o $B/importer.o
\t$(CC) $^ -o $@
$B/%.o: src/%.c
\t$(CC) -MMD -MP -DLEVEL=$(PIPELINE_OPTION_LEVEL) $(INCLUDES) -c $< -o $@
$B/%.o: src/%.cpp
\tcd $B && $(CXX) -std=c++20 -fmodules-ts -c $(CURDIR)/$< -o $@
$B/importer.o: $B/limits.o
-include $(wildcard $B/*.d)
""",
    "src/main.c": """
        #include "config.h"
        #include "link.h"
        #include "up.h"
        #include "patched.h"
        #include "generated.h"
        #include "switch.h"
        #include <iso646.h>
        #if __has_include("generated/mul.h")
        #include "generated/mul.h"
        #else
        #define HAS_mul 0
        #endif
        #ifndef HIDDEN
        #define HIDDEN 0
        #endif
        int printf(const char *, ...), imported(void);
        int main(void) {
          printf("%d %d %d %d %d %d ", CONFIG, LINKED, UP, PATCHED, GENERATED, LEVEL);
          printf("%d %d %d %d ", SWITCH, HAS_mul, HIDDEN, imported());
        }
    """,
    "src/switch.h.in": "#cmakedefine01 SWITCH\n",
    "src/operators": "add\nmul\n",
    "src/limits.cpp": INTERFACE % 0,
    "src/importer.cpp": 'import limits;\nextern "C" int imported() { return limit; }\n',
    "src/second/config.h": "#define CONFIG 0\n",
    "src/no-up/up.h": "#define UP 0\n#define PATCHED 0\n#define GENERATED 0\n",
    "src/no-up/patched.h": "",
    "src/no-up/generated.h": "",
    "src/one.h": "#define LINKED 1\n",
    "src/two.h": "#define LINKED 2\n",
    "port.sh": "echo '#define GENERATED 0' > generated.h\n",
    # Writes down all that the step can see.
    "look.sh": """
        for folder in . "${PIPELINE_SOURCE_UP-}" "${PIPELINE_MOUNT_DATA-}"; do (
          test -n "$folder" || exit 0
          cd "$folder"
          find . -name .git -prune -o -printf '%P %y %m %l\\n' -type f -exec cksum {} + | sort
          if test -e .git; then git show-ref --head -d; git describe --tags --always; git status --short; fi
        ) done > "$PIPELINE_OUT/seen"
        find notes src "${PIPELINE_SOURCE_UP-src}" -name .git -prune -o -type f -printf '%T@ %P\\n' | sort |
          awk '{ print ($1 "" != last ? "newer" : "as old"), $2; last = $1 "" }' >> "$PIPELINE_OUT/seen"
        echo "$PIPELINE_OPTION_LEVEL" >> "$PIPELINE_OUT/seen"
        touch look.log
    """,
    "notes/a.txt": "a\n",
    "notes/README": "",
    "docs/outside.txt": "outside `inputs`\n",
    "patches/README": "",
    ".gitignore": "*.log\n",
}
UPSTREAM = {"up.h": "#define UP 0\n", "patched.h": "#define PATCHED 0\n", "old/a.txt": "a\n", "b.txt": "$Id$\n"}


class Shape(NamedTuple):
    """One form of the project. Those with a single step take a third of the time of the whole one."""

    config: str
    edited: tuple[str, ...]
    """The folders that its steps see."""
    edits: tuple[str, ...]


ANYWHERE = ("mode", "link", "index_flag")
OF_GIT = ("tag", "attributes", "submodule")
OF_BUILD = ("c_file", "header", "hiding_header", "option", "build_option", "generated_file", "module")
OF_PROJECT = ("file", "commit", "ignore_rules", "mount")
OF_SOURCE = ("upstream", "patch", "ref")
SHAPES = {
    "build": Shape(BUILD, ("project",), ANYWHERE + OF_BUILD),
    "project": Shape(LOOK + WITH_GIT, ("project", "data"), ANYWHERE + OF_GIT + OF_PROJECT),
    "source": Shape(SOURCE + LOOK, ("up",), ANYWHERE + OF_GIT + OF_SOURCE),
    "whole": Shape(
        SOURCE + PORT + BUILD + AFTER_PORT + LOOK + WITH_GIT + AFTER_PORT,
        ("project", "data", "up"),
        (*ANYWHERE, *OF_GIT, *OF_BUILD, *OF_PROJECT, *OF_SOURCE, "port"),
    ),
}


class World:
    """A project, its upstream, a submodule of each, and a mounted folder. Each `edit_` method is one kind of edit."""

    def __init__(self, folder, shape, seed):
        self.shape, self.config = shape, f"[options]\nlevel = 0\n{shape.config}"
        self.folder, self.chance, self.number = folder, random.Random(seed), 100
        self.up, self.root = folder / "up", folder / "project"
        self.flags = {}
        commit(folder / "lib", {"lib.txt": "0\n"})
        write(folder, {"data/table": "0"})
        self.project = Project(self.root, folder / "cache").configure(self.config, FILES)
        (self.root / "src/link.h").symlink_to("one.h")
        for repository, files, path in ((self.up, UPSTREAM, "lib"), (self.root, {}, "notes/lib")):
            commit(repository, files)
            git(repository, "submodule", "add", folder / "lib", path)
            commit(repository)
            git(repository, "tag", "v0", "HEAD~")

    def edit(self, kind):
        self.number += 1
        getattr(self, f"edit_{kind}")(self.chance.choice, self.number)

    def _any_of(self, *paths):
        """One of the paths that this shape's steps can see."""
        return self.folder / self.chance.choice([path for path in paths if path.split("/")[0] in self.shape.edited])

    def _toggle(self, path, text):
        """Change or delete the file if it exists, and otherwise make it."""
        deletes = (self.folder / path).exists() and self.chance.random() < 0.5
        write(self.folder, {path: None if deletes else text})

    def edit_file(self, pick, number):
        self._toggle(f"project/{pick(['notes/a.txt', 'notes/deep/b.txt', 'docs/outside.txt'])}", f"{number}\n")

    def edit_c_file(self, pick, number):
        printer = f'__attribute__((constructor)) static void f(void) {{ __builtin_printf("{number} "); }}\n'
        self._toggle("project/src/extra.c", printer)

    def edit_header(self, pick, number):
        """Sometimes back to earlier content, and always with the same size and time."""
        before = (file := self.root / "src/second/config.h").stat()
        file.write_text(f"#define CONFIG {pick(range(4))}\n")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))

    def edit_hiding_header(self, pick, number):
        """Earlier on the include path than another: one of the project's, a generated one or the compiler's."""
        macros = {"config.h": "CONFIG", "switch.h": "SWITCH", "patched.h": "PATCHED", "iso646.h": "HIDDEN"}
        name = pick(list(macros))
        folder = "src/first" if name == "iso646.h" else pick(["src", "src/first"])
        self._toggle(f"project/{folder}/{name}", f"#define {macros[name]} {number}\n")

    def edit_build_option(self, pick, number):
        was_on = (self.root / "CMakeLists.txt").read_text() == CMAKE % "ON"
        write(self.root, {"CMakeLists.txt": CMAKE % ("OFF" if was_on else "ON")})

    def edit_generated_file(self, pick, number):
        """CMake writes one file for each line."""
        names = {*(self.root / "src/operators").read_text().split()} ^ {pick(["mul", "mul", "div"])}
        write(self.root, {"src/operators": "".join(f"{name}\n" for name in sorted(names))})

    def edit_module(self, pick, number):
        """The file that imports it stays as it is."""
        write(self.root, {"src/limits.cpp": INTERFACE % pick([0, 1, number, number])})

    def edit_mode(self, pick, number):
        file = self._any_of("project/src/one.h", "up/b.txt", "data/table")
        file.chmod(file.stat().st_mode ^ 0o111)
        self._maybe_commit_upstream()

    def edit_link(self, pick, number):
        link = self._any_of("project/src/link.h", "up/link", "data/link")
        target = "two.h" if link.is_symlink() and os.readlink(link) == "one.h" else "one.h"
        link.unlink(missing_ok=True)
        link.symlink_to(target)
        self._maybe_commit_upstream()

    def edit_tag(self, pick, number):
        repository = self._any_of("up", "project")
        name = pick([*git(repository, "tag").split(), f"v{number}"])
        if name != f"v{number}" and pick([True, False]):
            git(repository, "tag", "--delete", name)
        else:
            git(repository, "tag", "--force", *pick([[], ["-m", number]]), name, pick(["HEAD", "HEAD~"]))

    def edit_commit(self, pick, number):
        commit(self.root, message=str(number))

    def edit_upstream(self, pick, number):
        if pick([True, False]):
            write(self.up, {"up.h": f"#define UP {number}\n"})
        else:
            self._toggle("up/old/c.txt", f"{number}\n")
        self._maybe_commit_upstream()

    def edit_attributes(self, pick, number):
        rule = pick(["*.txt text eol=crlf", "*.txt ident", "*.txt -text", ""])
        self._any_of("up/.gitattributes", "up/old/.gitattributes", "project/.gitattributes").write_text(rule)
        self._maybe_commit_upstream()

    def edit_ignore_rules(self, pick, number):
        for file in (".gitignore", ".git/info/exclude"):
            write(self.root, {file: pick(["*.log\n", ""])})

    def edit_index_flag(self, pick, number):
        repository = self._any_of("up", "project")
        path = "up.h" if repository == self.up else "src/two.h"
        git(repository, "update-index", pick(["--", "--no-"]) + pick(["assume-unchanged", "skip-worktree"]), path)
        write(repository, {path: f"#define {'UP' if path == 'up.h' else 'LINKED'} {number}\n"})

    def edit_submodule(self, pick, number):
        repository = self._any_of("up", "project")
        path = "lib" if repository == self.up else "notes/lib"
        if not (repository / path / ".git").exists():
            git(repository, "submodule", "update", "--init")
        elif repository == self.root and pick([True, False]):
            git(repository, "submodule", "deinit", "--force", path)
        else:
            commit(self.folder / "lib", {"lib.txt": f"{number}\n"})
            git(repository, "submodule", "update", "--remote")
            self._maybe_commit_upstream()

    def edit_patch(self, pick, number):
        changed = diff("patched.h", UPSTREAM["patched.h"], f"#define PATCHED {number}\n")
        name, patch = pick([("1", changed), ("2", diff("added.txt", None, f"{number}\n"))])
        self._toggle(f"project/patches/{name}.patch", patch)

    def edit_port(self, pick, number):
        change = pick(["rm b.txt", "mv old new", "echo more >> b.txt", "chmod +x old/a.txt", "rm -rf lib", ""])
        write(self.root, {"port.sh": f"echo '#define GENERATED {pick(range(3))}' > generated.h\n{change}\n"})

    def edit_option(self, pick, number):
        self.flags["settings"] = [("level", str(pick(range(3))))]

    def edit_mount(self, pick, number):
        self._toggle("data/more/rows", str(number))

    def edit_ref(self, pick, number):
        """A branch, a pinned commit, or the upstream's working tree."""
        ref = pick(["main", git(self.up, "rev-parse", "HEAD"), None])
        self.project.configure(self.config.replace("main", ref or "main"))
        self.flags["sources"] = [] if ref else [("up", str(self.up))]

    def _maybe_commit_upstream(self):
        if "up" in self.shape.edited and not self.flags.get("sources") and git(self.up, "status", "--porcelain"):
            commit(self.up)

    def copy(self, name="fresh"):
        """The project as it is now, with no earlier run and an empty cache."""
        root, cache = self.folder / name, self.folder / f"{name}-cache"
        for folder in (root, cache):
            shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self.root, root, symlinks=True, ignore=shutil.ignore_patterns(".pipeline"))
        return Project(root, cache)

    def built_by_hand(self):
        """What the build step must give: its script in a copy, with the bare compiler and nothing of ours."""
        root = self.copy().root
        level = dict(self.flags.get("settings", {})).get("level", "0")
        env = {"PATH": os.environ["PATH"], "CCACHE_DISABLE": "1", "PIPELINE_OPTION_LEVEL": level}
        env |= {"PIPELINE_BUILD": str(root / "build"), "PIPELINE_OUT": str(root)}
        subprocess.run(["bash", "-ec", BUILD_SCRIPT], cwd=root, env=env, check=True, capture_output=True)
        return "passed", {"printed": (root / "printed").read_text()}


def _observed(project, step):
    files = {file.name: file.read_text() for file in project.out(step.name).glob("*")} if step.succeeded else {}
    return "passed" if step.succeeded else step.status, files


def compare(folder, run, shape, seed, edits, remote=None):
    """Yields, for each edit, how the steps ended and what differed. `run` is as the fixture of that name.

    `remote` holds the variables of a remote cache. The project then pushes to it after two edits in three, and a second
    machine with an empty cache reads it after each. The run that both must equal never sees it.
    """
    world = World(folder, SHAPES[shape], seed)

    def session(project, env=None, **flags):
        with mock.patch.dict(os.environ, env or {}):
            steps = run(project, "ci-cpu", keep_going=True, **world.flags, **flags)
        if any(step.status == "cancelled" for step in steps.values()):
            raise KeyboardInterrupt  # The run took the signal that was meant for us.
        return steps

    def from_empty():
        if shape == "build":
            return {"build": world.built_by_hand()}
        clean = session(fresh := world.copy())
        steps = [clean[name] for name in ("port", "build", "look") if name in clean]
        for step in steps:
            assert (step.build, step.remote) == ("clean", None), step
            assert step.status == "passed" or "look.log (added)" in step.reason, step
        return {step.name: _observed(fresh, step) for step in steps}

    session(world.project, remote, push_cache=bool(remote))
    for number, kind in enumerate(edits, 1):
        world.edit(kind)
        counts, faults = Counter(), []
        compared = [(world.project, session(world.project, remote, push_cache=bool(remote and number % 3)))]
        if remote:
            compared.append((second := world.copy("second"), session(second, remote)))
        for (name, theirs), (project, cached) in product(from_empty().items(), compared):
            step = cached[name]
            counts[", ".join(filter(None, [step.status, step.build, step.remote and f"remote: {step.remote}"]))] += 1
            if step.ccache and step.status != "cached":
                counts.update({"compiler cache hits": step.ccache[0], "compiler cache misses": step.ccache[1]})
            if (ours := _observed(project, step)) != theirs:
                where = f"{shape}, seed {seed}, {project.root.name}, edit {number} ({kind})"
                faults.append(f"{where}: {name} gave {ours}, and from empty {theirs}")
        yield counts, faults


def _without_ignore_rules(inputs, key=StepInputs.key.fget):
    return key(msgspec.structs.replace(inputs, ignore_rules=None))


WITHOUT_FIX = {
    "tags": lambda: mock.patch.object(Mirror, "update_tags"),
    "ignore-rules": lambda: mock.patch.object(StepInputs, "key", property(_without_ignore_rules)),
    "empty-folder": lambda: mock.patch.object(StepInputs, "kept", ["build"]),
    "file-times": lambda: mock.patch.object(StepFiles, "_if_clean", return_value=None),
}
"""Each puts one fault back, to show that the comparison finds it."""
