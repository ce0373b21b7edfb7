import os
import random

import pytest

from pipeline.common import machine
from pipeline.model.trees import Entry, matches
from pipeline.storage.files import remove, walk
from pipeline.storage.folders import Folder
from pipeline.storage.store import Store
from tests.support.projects import write


def random_tree(rng, store):
    tree = {}
    for _ in range(rng.randrange(8)):
        path = "/".join(rng.choices("abc", k=rng.randint(1, 3)))
        if not any(f"{other}/".startswith(f"{path}/") or path.startswith(f"{other}/") for other in tree):
            kind = rng.choice(["file", "file", "exec", "link", "dir"])
            values = {"link": "../../outside", "dir": ""}
            tree[path] = Entry(kind, values[kind] if kind in values else store.add_bytes(rng.choice([b"x", b"y"])))
    return tree


@pytest.mark.parametrize("seed", range(20))
def test_sync_gives_the_tree_whatever_was_there_and_touches_only_what_differs(tmp_path, seed):
    rng, store, root = random.Random(seed), Store(tmp_path / "cache"), tmp_path / "work/root"
    write(tmp_path, {"outside/a": "precious"})
    before, times, compared = {}, {}, 0
    steady = {f"steady/{name}": Entry("file", store.add_bytes(b"x")) for name in "ab"}  # Random trees rarely share one.
    for _ in range(10):
        tree = random_tree(rng, store) | steady
        Folder(root, tmp_path / "memory", store).sync(tree)
        assert Folder(root, tmp_path / "fresh", store).read(walk(root)) == tree
        now = {path: (status.st_ino, status.st_mtime_ns) for path, status in walk(root)}
        unchanged = [path for path in tree if tree[path].is_file and before.get(path) == tree[path]]
        assert [now[path] for path in unchanged] == [times[path] for path in unchanged]
        compared += len(unchanged)
        before, times = dict(tree), now
        remove(root / (victim := rng.choice(sorted(tree))))  # What a step might do.
        (root / victim).symlink_to(tmp_path / "outside")
        del before[victim]
    assert compared >= 9
    assert os.listdir(tmp_path / "outside") == ["a"]
    assert (tmp_path / "outside/a").read_text() == "precious"


@pytest.mark.parametrize(
    ("patterns", "selected"),
    [
        (["src"], ["src/a.c", "src/x/b.h"]),
        (["./src/"], ["src/a.c", "src/x/b.h"]),
        (["*.c"], ["a.c"]),
        (["**/*.c"], ["a.c", "src/a.c"]),
        (["src/**", "!**/*.h"], ["src/a.c"]),
        (["src/**.h"], ["src/x/b.h"]),
        (["!src"], ["a.c", "srcs"]),
        (["[!b].?"], ["a.c"]),
        ([], []),
    ],
)
def test_globs(patterns, selected):
    assert [path for path in ("a.c", "src/a.c", "src/x/b.h", "srcs") if matches(path, patterns)] == selected


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/a/b\n",
            "sys/fs/cgroup/a/cpu.max": "50000 100000",
            "sys/fs/cgroup/a/b/cpu.max": "max 100000",
            "sys/fs/cgroup/a/memory.max": "1048576",
            "sys/fs/cgroup/a/b/memory.max": "max",
        },
        {
            "proc/self/cgroup": "4:cpu,cpuacct:/a\n3:memory:/a\n",
            "sys/fs/cgroup/cpu/a/cpu.cfs_quota_us": "100000",
            "sys/fs/cgroup/cpu/a/cpu.cfs_period_us": "100000",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "1048576",
        },
    ],
    ids=["v2", "v1"],
)
def test_a_cgroup_limits_the_machine(tmp_path, files):
    write(tmp_path, files)
    assert (machine.usable_cpus(tmp_path), machine.usable_memory_bytes(tmp_path)) == (1, 1 << 20)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("glob", "selected"),
    [
        ("[z-a]", ""),
        ("[z-ab]", "b"),
        ("[a-b]", "ab"),
        ("[!a]", "b[\\"),
        ("[^a]", "b[\\"),
        ("[\\]", "\\"),
        ("[[a]", "a["),
    ],
)
def test_any_text_in_brackets_is_a_set_of_characters(glob, selected):
    assert "".join(path for path in "ab[\\" if matches(path, [glob])) == selected
