"""`pipeline develop`, in real containers."""

import re
import subprocess

import pytest

from tests.debugging import answer
from tests.replay.test_shell import terminal
from tests.support.diffs import diff
from tests.support.projects import Project, commit, git, wait_for

pytestmark = pytest.mark.slow


def piped(project, commands, *arguments):
    process = project.start(*arguments, stdin=subprocess.PIPE)
    output = process.communicate(commands)[0]
    assert process.returncode == 0, output
    return output


def test_edit_rebuild_run_one_test_and_stop_in_gdb(project, api):
    commit(answer.configure(project, "setuptools").root)
    one_test = "-m pytest --color=no tests/test_a.py::test_answer"
    with terminal(project, "develop", "test-cpu", code=0) as screen:
        screen.expect("(build-cpu) /pipeline/src")
        screen.type(f"rebuild && python {one_test}\n", "1 failed in")
        screen.type("sed -i s/1/2/ value.h; : >$CCACHE_STATSLOG; rebuild\n", "installed answer-1")
        screen.type("echo compiled $(grep -cx cache_miss $CCACHE_STATSLOG) file\n", "compiled 1 file")
        screen.type(f"python {one_test}\n", "1 passed in")
        screen.type(f"gdb -q -iex 'set style enabled off' --args python {one_test}\n", "(gdb) ")
        screen.type("break value\nrun\n", "Breakpoint 1, value () at value.c:2")
        screen.expect("int value(void) { return VALUE; }")
        screen.type("finish\n", "Value returned is $1 = 2")
        screen.type("continue\n", "exited normally")
        screen.type("quit\n", "(build-cpu)")
        screen.type("git --no-pager diff --color=never\n", "+#define VALUE 2")
        screen.type("git config core.fsmonitor x\n", "Read-only file system")
        screen.type("exit 0\n", "exit")
    assert (project.root / "value.h").read_text() == "#define VALUE 2\n"
    assert project.containers(api) == []
    assert "1 passed" in piped(project, "rerun -k test_answer\n", "develop", "test-cpu")  # The install has stayed.


@pytest.mark.parametrize("backend", ["scikit-build-core", "meson-python"])
def test_other_backends_rebuild_one_file_with_debug_information(project, backend):
    commands = """set -e
        rebuild; sed -i s/1/2/ value.h; : >$CCACHE_STATSLOG; rebuild
        echo "compiled $(grep -c '^# .*[.]c$' $CCACHE_STATSLOG) file"
        gdb -batch -ex 'break value' -ex run -ex continue --args python -m pytest tests -k test_answer </dev/null
    """
    output = piped(answer.configure(project, backend), commands, "develop", "test-cpu")
    assert "compiled 1 file" in output
    assert "value.c:2" in output
    assert "1 passed" in output


def test_no_git_folder_of_a_worktree_can_be_written_or_replaced(project, tmp_path):
    commit(project.configure("[steps.build]\nrun = 'echo built >made'").root)
    git(project.root, "worktree", "add", tmp_path / "other")
    other = Project(tmp_path / "other", project.cache)
    commit(other.root / "third_party/library", {"a.h": ""})
    git(other.root, "init", "--bare", "upstream.git")
    commands = """
        rebuild; git log --format='subject: %s'
        for file in .git third_party/library/.git/config upstream.git/config .pipeline/x "$(git rev-parse --git-dir)/x"
        do echo >>"$file" || echo refused; done
        mv third_party/library third_party/moved || echo refused
        echo edited >third_party/library/a.h
        (cd /tmp; git init -q "$PIPELINE_SRC/new")
    """
    output = piped(other, commands, "develop", "build-cpu")
    assert "subject: change" in output
    assert output.splitlines().count("refused") == 6
    assert [(other.root / name).read_text() for name in ("made", "third_party/library/a.h")] == ["built\n", "edited\n"]
    assert [line.split()[1] for line in output.splitlines() if line.startswith("warning: ")] == ["new/.git"]


def test_edits_to_an_upstream_outlive_the_shell_and_become_patches(project, tmp_path):
    commit(tmp_path / "up", {"lib.txt": "one\n", "gone": "", ".gitignore": "*.o\n"})
    config = f"[sources.up]\nurl = '{tmp_path / 'up'}'\npatches = 'patches'\n[steps.build]\nrun = 'true'"
    project.configure(config, {"patches/1.patch": diff("lib.txt", "one\n", "two\n")})
    checkout = project.root / ".pipeline/edit/up"

    def shell(commands):
        return piped(project, f"cd $PIPELINE_SOURCE_UP; {commands}\n", "develop", "build-cpu")

    shell("touch built.o")
    assert not checkout.exists()
    assert "patches save up" in shell("echo first >>lib.txt; rm gone; ln -s lib.txt link; touch built.o")
    assert "two\nfirst\nlib.txt\nlink\n" in shell("cat link; ls; echo second >>lib.txt")
    assert project.pipeline("patches", "save").output.count("added patches/") == 2
    assert git(checkout, "ls-files").split() == [".gitignore", "lib.txt", "link"]

    (checkout / "lib.txt").write_text("on the host\n")
    branch = re.search(r"cherry-pick (develop-\w+)", shell("echo third >>lib.txt"))[1]
    assert git(checkout, "show", f"{branch}:lib.txt") == "two\nfirst\nsecond\nthird"
    assert (checkout / "lib.txt").read_text() == "on the host\n"

    killed = project.start("develop", "build-cpu", stdin=subprocess.PIPE)
    print("echo unsaved >$PIPELINE_SOURCE_UP/new", file=killed.stdin, flush=True)
    wait_for(lambda: any(file.read_text() for file in project.root.glob(".pipeline/work/*/*/root/*/up/new")), killed)
    killed.kill()
    killed.communicate()
    assert "moved to" in shell("true")
    assert [file.read_text() for file in project.root.glob(".pipeline/backups/*/up/new")] == ["unsaved\n"]
