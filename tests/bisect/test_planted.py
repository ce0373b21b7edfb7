import re
import signal
import subprocess

import pytest

from tests.support.planted import COMMITS, PLANTED, plant


@pytest.mark.slow
def test_the_planted_commit_is_found_past_untestable_stretches_and_an_interruption(project):
    commits = plant(project, files=4)
    command = ("bisect", "test-cpu", "--source", "mathlib", "--good", f"main~{COMMITS}", "--bad", "main")
    process, log = project.start(*command), ""
    for line in process.stdout:
        log += line
        if "skip in" in line:
            process.send_signal(signal.SIGINT)
            break
    log += process.communicate()[0]
    assert (process.returncode, "The same command resumes" in log) == (130, True), log

    process = project.start(*command, stderr=subprocess.PIPE)
    answer, progress = process.communicate()
    assert process.returncode == 0, progress + answer
    assert answer.splitlines()[0] == f"first bad commit: {commits[PLANTED][:12]} Round halves down"
    assert answer.splitlines()[-1] == commits[PLANTED]
    assert "resuming after 3 runs" in progress
    assert re.search(r"skip in \S+: build-cpu failed", log)
    assert re.search(r"skip in \S+: patch-cpu failed: a patch does not apply", progress)
    for commit in commits[PLANTED - 1 : PLANTED + 1]:
        assert f"confirming: {commit[:12]}" in progress
    assert progress.count("] testing") < 16

    bundle = re.search(r"^bundle: (.*)", answer, re.MULTILINE)[1]
    assert project.pipeline("repro", bundle, expect=1).output.count("test-cpu failed")
