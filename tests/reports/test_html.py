"""report.html, as headless Chromium shows it."""

import re
import subprocess
from html.parser import HTMLParser

import pytest

from pipeline.model.record import CheckResult, Findings, StepRecord
from pipeline.reports import html
from pipeline.reports.html_data import ReportedRun
from pipeline.runtimes.debian import ensure_installed
from tests.reports.records import record_of, result, suite_step
from tests.support.inprocess import call
from tests.support.projects import commit

pytestmark = pytest.mark.slow

MARKUP = "</script></pre><img src=x onerror=\"document.title='run'\"><!--<script>&amp;"


class Page(HTMLParser):
    """The document after its scripts have run: its tags, and the visible text of each section."""

    def __init__(self, path, query=""):
        super().__init__()
        ensure_installed({"chromium": "chromium"})
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run"]
        flags += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
        command = [
            "chromium",
            *flags,
            f"--user-data-dir={path.parent / 'profile'}",
            "--dump-dom",
            path.as_uri() + query,
        ]
        self.tags, self.sections, self._section = [], {"": ""}, ""
        self.feed(subprocess.run(command, capture_output=True, text=True, check=True).stdout)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag == "section":
            self._section = dict(attributes)["id"]
            self.sections[self._section] = ""

    def handle_data(self, data):
        if self.cdata_elem not in ("script", "style"):
            self.sections[self._section] += data


def written(record, folder):
    html.write(record, [ReportedRun(record, folder)], folder / "report.html", folder / "cache")
    return folder / "report.html"


def test_a_real_run_shows_its_failure_first(project):
    tests = """
        import os, time
        def test_wrong(): assert 1 + 1 == 3
        def test_slow(): time.sleep(0.2)
        def test_flaky():
            assert os.path.exists("tried") or not open("tried", "w")
    """
    config = '[steps.build]\nrun = "echo compiling"\n[steps.test]\nkind = "pytest"\nneeds = ["build"]\nretries = 1'
    ran = project.configure(config, {"test_it.py": tests}).run("ci-cpu", expect=1)
    assert not re.search(r"<(link|img|iframe)|src=|url\(|href=\"[^#]", (ran.folder / "report.html").read_text())
    sections = Page(ran.folder / "report.html").sections
    assert list(sections)[1:4] == ["failures", "timeline", "steps"]
    assert ran.record["replay"] in sections["failures"]
    assert "assert (1 + 1) == 3" in sections["failures"]
    assert "worker 1" in sections["timeline"]
    assert "it has not passed in this checkout before" in sections["steps"]
    assert "test_flaky" in sections["flaky"]
    assert "test_slow" in sections["slow"]
    assert "3 of 3 tests" in sections["tests"]
    assert "compiling" in sections["logs"]


def test_all_text_stays_text(tmp_path):
    (tmp_path / "step.log").write_bytes(b"\xff\x1b[31m" + MARKUP.encode())
    tests = [result(MARKUP, "failed", text=MARKUP, file=MARKUP), result(MARKUP, "failed", "passed", text=MARKUP)]
    checks = Findings(summary=MARKUP, checks=[CheckResult(name=MARKUP, status="failed", detail=MARKUP)])
    record = record_of(
        suite_step(tests, name=MARKUP, reason=MARKUP, why=[MARKUP], log="step.log"),
        StepRecord(name="check", target="cpu", status="failed", findings=checks),
        sessions=(MARKUP,),
        replay=MARKUP,
    )
    page = Page(written(record, tmp_path))
    assert "img" not in page.tags
    assert page.tags.count("script") == 2
    assert all(MARKUP in text for text in page.sections.values()), page.sections
    assert "checks" in page.sections


def test_the_page_stays_small_with_100_000_tests_and_finds_any(tmp_path):
    outcomes = ["failed", *["passed"] * 9]
    tests = [result(f"test_ops.py::test[{n}]", outcomes[n % 10], process=n % 2) for n in range(100_000)]
    (tmp_path / "step.log").write_text("first\n" + "noise\n" * 1_000_000 + "last\n")
    path = written(record_of(suite_step(tests, log="step.log")), tmp_path)
    assert path.stat().st_size < 7_000_000
    page = Page(path)
    assert len(page.tags) < 2000
    assert "100000 of 100000 tests" in page.sections["tests"]
    assert "And 9950 more" in page.sections["failures"]
    assert "50,000 tests" in page.sections["balance"]
    assert re.search(r"first\n.*bytes left out.*last\n", page.sections["logs"], re.DOTALL)
    assert "1 of 100000 tests" in (found := Page(path, "?tests=[99990]+failed").sections["tests"])
    assert "test_ops.py::test[99990]" in found


def test_the_page_says_which_failures_are_new_and_marks_a_slowdown(offline):
    tests = "import os, time\ndef test_old(): assert {}\ndef test_new(): assert {}\ndef test_time(): time.sleep({})"
    offline.configure('[steps.test]\nkind = "pytest"\n[image]')
    commits = []
    for number in range(7):
        files = {"test_it.py": tests.format(number < 2, number < 6, 0.01 if number < 3 else 0.6), "n": str(number)}
        commits.append(commit(offline.root, files)[:12])
        call(offline, "run", "test-cpu", "--runtime", "host", expect=int(number >= 2))
    page = Page(offline.root / ".pipeline/runs/latest/report.html")
    shown = " ".join(page.sections["failures"].split())
    assert re.search(rf"test_old \S+ already fails on the main branch since {commits[2]}", shown)
    assert re.search(rf"test_new \S+ new: it passed on the main branch at {commits[5]}", shown)
    assert re.search(rf"test_time\s+slower since {commits[3]}", page.sections["history"])
    assert page.sections["history"].count("slower since") == 1
    assert page.tags.count("circle") >= 7
