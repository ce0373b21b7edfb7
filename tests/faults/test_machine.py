import os
import shutil
import subprocess

import pytest

from tests.support import meter
from tests.support.diffs import diff
from tests.support.projects import Project, commit
from tests.support.servers import serving
from tests.support.users import as_user

CONFIG = """
[sources.up]
url = "../up.git"
patches = "patches"
[steps.build]
run = 'sleep 0.2; cat "$PIPELINE_SOURCE_UP"/{u,v} > "$PIPELINE_OUT/result"; echo "int a;" > a.c; cc -c a.c'
[steps.use]
needs = ["build"]
sources = []
cache = false
run = 'test "$(cat "$PIPELINE_STEP_BUILD/result")" = "patched and plain"'
"""


def prepare(project, config=CONFIG):
    commit(project.root.parent / "up.git", {"u": "old\n", "v": b" and plain"})
    patch = diff("u", "old\n", "patched\n") + b"\\ No newline at end of file\n"
    commit(project.configure(config, {"patches/1.patch": patch}).root)
    return project


def garble(files, *, keep_times=False):
    files = [file for file in files if file.is_file()]
    assert files
    for file in files:
        status = file.stat()
        file.chmod(0o644)
        file.write_bytes(b"x" * status.st_size)
        if keep_times:
            os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


DAMAGE = {
    "entries": lambda cache: garble(cache.glob("results/*")),
    "contents": lambda cache: garble(cache.glob("blobs/*/*")),
    "contents, unseen by stat": lambda cache: garble(cache.glob("blobs/*/*"), keep_times=True),
    "contents gone": lambda cache: shutil.rmtree(cache / "blobs"),
    "mirror objects": lambda cache: (garble(cache.glob("mirrors/*/objects/*/*")), shutil.rmtree(cache / "results")),
    "everything": lambda cache: garble(cache.rglob("*")),
}


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_is_made_again(project, nothing_is_left, damage):
    prepare(project).run("ci-cpu")
    DAMAGE[damage](project.cache)
    shutil.rmtree(project.root / ".pipeline")
    if "unseen" in damage:
        assert "was damaged and has been dropped" in project.run("ci-cpu", expect=3).output
    project.run("ci-cpu")
    assert (project.out("build") / "result").read_text() == "patched and plain"
    nothing_is_left(project)


@pytest.mark.slow
def test_one_damaged_file_in_a_mirror_is_fetched_again(project, tmp_path, nothing_is_left):
    prepare(project).run("ci-cpu")
    blob = subprocess.check_output(["git", "rev-parse", "HEAD:v"], cwd=tmp_path / "up.git", text=True).strip()
    garble(project.cache.glob(f"mirrors/*/objects/{blob[:2]}/{blob[2:]}"))
    shutil.rmtree(project.root / ".pipeline")
    assert "is damaged, and is fetched again" in project.run("ci-cpu", "--no-cache").output
    nothing_is_left(project)


@pytest.mark.slow
@pytest.mark.each_engine
def test_a_server_that_stays_down_exits_3(project, tmp_path, nothing_is_left):
    with serving(tmp_path) as server:
        server.faults = ["503", "drop", "stall", "503"]
        prepare(project, CONFIG.replace("..", server.url))
        failed = project.run("ci-cpu", env={"PIPELINE_STALL_SECONDS": "1"}, expect=3)
        assert "503" in failed.step("clone-cpu")["reason"]
        nothing_is_left(project)
        project.run("ci-cpu")


@pytest.mark.parametrize("checkouts", [1, 4])
@pytest.mark.slow
def test_four_runs_at_once(project, tmp_path, nothing_is_left, checkouts):
    prepare(project)
    others = [
        Project(shutil.copytree(project.root, tmp_path / f"other{n}"), project.cache) for n in range(checkouts - 1)
    ]
    projects = ([project, *others] * 4)[:4]
    processes = [each.start("run", "ci-cpu") for each in projects]
    outputs = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * 4, outputs
    if checkouts == 1:
        assert sum("[build-cpu] passed" in output for output in outputs) == 1
    for each in projects:
        assert (each.out("build") / "result").read_text() == "patched and plain"
        nothing_is_left(each)


def test_bytes_that_are_not_utf8(project):
    project.configure(r"""
        [steps.talk]
        run = '''printf 'a\xff\xfeb \xc3'; sleep 0.1; printf '\xa9\n\x00end'; exit 1'''
    """)
    ran = project.run("talk-cpu", env={"PYTHONIOENCODING": "ascii"}, expect=1)
    assert (ran.folder / "logs/talk-cpu.log").read_text() == "a\ufffd\ufffdb é\n\0end\n"


@pytest.mark.slow
def test_a_step_that_prints_a_gigabyte(project):
    project.configure("""
        [steps.talk]
        run = "(yes $(seq -s ' ' 30) || true) | head -c 500000000; head -c 500000000 /dev/zero; exit 1"
    """)
    command = [*meter.COMMAND, *project.command("pipeline"), "run", "talk-cpu"]
    env = os.environ | project.env
    figures = subprocess.check_output(command, cwd=project.root, env=env, stderr=subprocess.DEVNULL)
    code, _, megabytes = map(float, figures.split())
    assert code == 1
    assert (project.root / ".pipeline/runs/latest/logs/talk-cpu.log").stat().st_size >= 10**9
    assert megabytes < 200
    shutil.rmtree(project.root)


@pytest.mark.slow
@pytest.mark.each_engine
def test_a_user_who_is_not_root_in_a_path_with_spaces_colons_and_accents(engine, nothing_is_left):
    with as_user(4321, engine, "my café: a, b") as project:
        prepare(project).run("ci-cpu")
        owner = project.root.stat().st_uid
        assert owner != 0
        assert {path.lstat().st_uid for path in project.root.parent.rglob("*")} == {owner}
        project.pipeline("clean", "--cache")
        project.pipeline("patches", "check")
        nothing_is_left(project)


@pytest.mark.slow
@pytest.mark.each_engine
def test_a_user_who_is_not_root_has_an_account_and_can_run_again_whatever_modes_a_step_left(engine):
    config = """
        [steps.a]
        cache = false
        keep = ["kept"]
        run = '''
        python -c 'import os, pwd, grp; pwd.getpwuid(os.getuid()); grp.getgrgid(os.getgid()); pwd.getpwnam("nobody")'
        cat tracked/file
        for folder in ro kept/ro "$PIPELINE_BUILD/ro" "$PIPELINE_OUT/ro" ~/ro; do
          rm -rf "$folder"; mkdir -p "$folder/closed"
          echo x > "$folder/closed/f"; chmod 0 "$folder"/closed{/f,}; chmod a-w "$folder"
        done
        chmod a-w tracked . "$PIPELINE_OUT" "$PIPELINE_ROOT"
        '''
    """
    with as_user(4321, engine) as project:
        project.configure(config, {"tracked/file": "first\n"}).run("a-cpu")
        assert "second" in project.write({"tracked/file": "second\n"}).run("a-cpu").output
        assert (project.out("a") / "ro/closed/f").read_text() == "x\n"
        project.run("a-cpu", "--no-cache")
