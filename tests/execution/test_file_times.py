"""In a clean build, the files' times show nothing of earlier runs."""

import pytest

from pipeline.execution.preparing import step_files
from pipeline.execution.preparing.file_times import file_times
from tests.support.diffs import diff
from tests.support.projects import commit

CONFIG = """
[sources.up]
url = "../up"
patches = "patches"
[steps.port]
inputs = []
run = 'echo made | tee "$PIPELINE_OUT/result" > "$PIPELINE_SOURCE_UP/generated"'
[steps.look]
needs = ["port"]
inputs = ["own"]
run = '''
find own "$PIPELINE_SOURCE_UP/lib" "$PIPELINE_SOURCE_UP/generated" "$PIPELINE_STEP_PORT/result" -printf '%T@ %f\\n' \\
  > "$PIPELINE_OUT/times"
git -C "$PIPELINE_SOURCE_UP" diff-index --name-only HEAD > "$PIPELINE_OUT/modified"
cat "$PIPELINE_SOURCE_UP/lib/b" own/y "$PIPELINE_SOURCE_UP/generated" > "$PIPELINE_OUT/content"
for file in "$PIPELINE_SOURCE_UP/lib/b" own/y "$PIPELINE_SOURCE_UP/generated"; do
  touch -r "$file" ~/time; sed 's/./x/g' "$file" > ~/same-size; cat ~/same-size > "$file"; touch -r ~/time "$file"
done
'''
"""
OLDEST_FIRST = [["a", "b", "lib"], ["patched"], ["own", "x", "y"], ["generated", "result"]]


@pytest.fixture
def looked(run, offline, tmp_path):
    commit(tmp_path / "up", {"lib/a": "1\n", "lib/b": "1\n", "lib/patched": "1\n"})
    offline.configure(CONFIG, {"own/x": "1\n", "own/y": "1\n", "patches/1.patch": diff("lib/patched", "1\n", "2\n")})

    def look():
        assert run(offline, "look-cpu")["look"].status == "passed"
        assert (offline.out("look") / "modified").read_text() == "lib/patched\n"
        assert (offline.out("look") / "content").read_text() == "1\n1\nmade\n"
        by_time = {}
        for time, name in sorted(map(str.split, (offline.out("look") / "times").read_text().splitlines()), key=order):
            by_time.setdefault(float(time), []).append(name)
        return by_time

    return look


def order(line):
    return float(line[0]), line[1]


def edit(project):
    commit(project.root.with_name("up"), {"lib/a": "2\n"})
    project.write({"own/x": "2\n"})


def test_in_a_container_the_times_are_fixed(looked, offline, monkeypatch):
    monkeypatch.setattr(step_files, "file_times", lambda **_: file_times(sees_earlier_builds=False))
    first = looked()
    edit(offline)
    assert looked() == first
    assert list(first.values()) == OLDEST_FIRST


def test_on_the_host_all_files_are_newer_than_what_the_last_run_built(looked, offline):
    looked()
    built = (offline.out("look") / "times").stat().st_mtime
    edit(offline)
    second = looked()
    assert (list(second.values()), min(second) > built) == (OLDEST_FIRST, True)


def test_what_a_step_built_into_its_caches_is_out_of_date_after_an_edit(project):
    script = 'test "$JIT/kernel" -nt kernel || cp kernel "$JIT/kernel"; cp "$JIT/kernel" "$PIPELINE_OUT"'
    project.configure(f"[steps.build]\ncaches.jit = 'JIT'\nrun = '{script}'")
    for text in "12":
        project.write({"kernel": text}).run("build-cpu")
        assert (project.out("build") / "kernel").read_text() == text
