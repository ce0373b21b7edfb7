import json
import re

import pytest

from pipeline.model.record import StepRecord
from pipeline.reports.annotations import annotate
from pipeline.reports.github import GitHubConsole, summarise
from tests.reports.records import record_of, result, suite_step
from tests.support.inprocess import call
from tests.support.projects import Project, commit


def obeyed(output):
    """The lines that GitHub's runner would take for commands."""
    found, token = [], None
    for line in re.split(r"\r\n?|\n", output):
        if token:
            token = None if line == f"::{token}::" else token
        elif line.startswith("::stop-commands::"):
            token = line.rpartition("::")[2]
        elif line.lstrip().startswith("::") or "##[" in line:
            found.append(line)
    assert token is None
    return found


def test_errors_are_shown_at_the_repositorys_paths_and_a_build_issues_no_command(engine, tmp_path):
    project = Project(tmp_path / "repository/sub", tmp_path / "cache")
    config = """
        [steps.build]
        run = '''
        echo "  ::error::forged"; echo "x ##[error]forged"
        echo '/pipeline/sources/lib/csrc/a,b.c(7): error: upstream'
        cd "$PIPELINE_BUILD"; gcc -c ../src/csrc/a,b.c'''
    """
    project.configure(config, {"csrc/a,b.c": "int fine;\n#error 100% wrong\n"})
    commit(tmp_path / "repository")
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
    ran = project.run("build-cpu", env=env | {"GITHUB_RUN_ID": "77", "PIPELINE_CI_JOB": "cpu"}, expect=1)
    assert [line for line in obeyed(ran.output) if "image-cpu" not in line][-4:] == [
        "::group::build-cpu",
        "::endgroup::",
        "::error title=build-cpu::/pipeline/sources/lib/csrc/a,b.c(7): error: upstream",
        "::error title=build-cpu,file=sub/csrc/a%2Cb.c,line=2::#error 100%25 wrong",
    ]
    assert "<pre>pipeline repro 77 --job cpu</pre>" in (tmp_path / "summary").read_text()

    record = ran.record
    record["steps"][-1]["reason"] = "quoted:\n  ::error::forged\nx ##[error]forged"
    (ran.folder / "run.json").write_text(json.dumps(record))
    gate = obeyed(call(project, "report", env=env, expect=1))
    assert [line.partition(" ")[0] for line in gate] == ["::error"]


def test_parallel_tasks_get_whole_groups(capsys, tmp_path):
    console = GitHubConsole()
    steps = {name: StepRecord(name=name, target="cpu", status="passed") for name in "abc"}
    for name, text in ("a1", "b1", "c1", "a2", "c2", "c.", "b2", "a.", "b3", "b."):
        console.finished(steps[name]) if text == "." else console.output(f"{name}-cpu", f"{name}{text}\n")
    console.ended(record_of(), tmp_path)
    shown = re.findall(r"(?m)^(?:::group::\S+|::endgroup::|[abc]\d)$", capsys.readouterr().out)
    assert " ".join(shown).replace("::endgroup::", "|").replace("::group::", "") == (
        "a-cpu a1 a2 | c-cpu c1 c2 | b-cpu b1 b2 b3 |"
    )


@pytest.fixture
def many():
    tests = [result(f"a.py::t[{n}]", *["failed", "passed"][: 1 + n % 2], text="<b>\n\n# x" * 900) for n in range(80)]
    return record_of(*(suite_step(tests, name=f"test{n}") for n in range(9)))


def test_annotations_keep_githubs_limits(many, tmp_path):
    lines = [str(each) for each in annotate(many, None, tmp_path)]
    assert [line.split()[0] for line in lines] == ["::error"] * 10 + ["::warning"] * 10
    assert lines[0].startswith("::error title=a.py%3A%3At[0] (failed)::<b>%0A%0A# x")
    assert all("\n" not in line and len(line.split("::")[2].replace("%0A", "\n")) <= 4096 for line in lines)


def test_the_summary_keeps_its_limit_and_text_stays_text(many, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(path := tmp_path / "summary"))
    summarise(many, [])
    summarise(many, [])
    assert 1_000_000 < path.stat().st_size <= 1 << 20
    assert "<b>" not in path.read_text()
    assert all(line.startswith("<") for line in path.read_text().splitlines() if line)
