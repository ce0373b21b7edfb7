"""A suite that we did not write gives the same verdicts and coverage in any number of shards."""

import json
import subprocess
import sys
import tarfile

import pytest

from pipeline.ci.merging import merge
from pipeline.ci.stored_runs import find_runs
from tests.testing.suites import Sample

STEPS = """
install = ["build"]
image.pip = ["pytest==8.4.2"]
[steps.build]
run = 'python -m build --wheel --no-isolation --outdir "$PIPELINE_OUT"'
image.pip = ["flit_core<4"]
[steps.plain]
install = ["build"]
image.pip = ["pytest==8.4.2"]
run = "python -m pytest -p plain_verdicts || test $? = 1"
"""

PLAIN_VERDICTS = """
import json, os
def pytest_terminal_summary(terminalreporter):
    kinds = ("passed", "skipped", "xfailed", "xpassed", "error", "failed")
    verdicts = {report.nodeid: kind for kind in kinds for report in terminalreporter.stats.get(kind, ())}
    with open(os.environ["PIPELINE_OUT"] + "/verdicts.json", "w") as file:
        json.dump(verdicts, file)
"""


@pytest.mark.slow
def test_clicks_suite_in_1_3_and_7_shards(project, tmp_path):
    download = ["download", "--no-deps", "--no-binary", "click", "--dest", tmp_path, "click==8.3.1"]
    subprocess.run([sys.executable, "-m", "pip", *download], check=True)
    with tarfile.open(tmp_path / "click-8.3.1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    (tmp_path / "click-8.3.1").rename(project.root)
    sample = Sample(project).fill({"plain_verdicts.py": PLAIN_VERDICTS}, STEPS)
    project.run("plain-cpu")
    plain = json.loads((project.out("plain") / "verdicts.json").read_text())
    assert len(plain) > 1000
    assert {"passed", "skipped", "xfailed"} <= set(plain.values())

    tracefiles = []
    for count, workers in ((1, 1), (3, 2), (7, 1)):
        runs = [sample.run("--coverage", "--shard", f"{n + 1}/{count}", "--workers", workers) for n in range(count)]
        report = sample.report(*runs)
        merged = merge(find_runs([run.folder for run in runs])).record
        whole = next(step.findings.tests for step in merged.steps if step.name == "test")
        assert sorted((test.id, test.verdict) for test in whole.tests) == sorted(plain.items())
        assert not whole.problems
        assert report.code == int(bool({"failed", "error"} & set(plain.values()))), report.output
        tracefiles.append((sample.merged / "coverage/lcov.info").read_text())
        print(count, report.output)
    assert "SF:src/click/core.py" in tracefiles[0]
    assert tracefiles[1:] == tracefiles[:1] * 2
