"""The reference names every check. tests/manual has its keys and flags."""

import re

from pipeline.steps.check import static
from pipeline.steps.check.probes import probe_planner
from pipeline.steps.check.settings import CheckStep
from tests.support.projects import REPOSITORY


def test_the_documented_checks_are_the_real_ones():
    page = (REPOSITORY / "docs/reference/check-step.md").read_text()
    tables = "".join(re.findall(r"^\| check \|.*?\n\n", page, re.MULTILINE | re.DOTALL))
    documented = re.findall(r"`(.*?)`", " ".join(re.findall(r"^\| (.*?) \|", tables, re.MULTILINE)))
    assert set(documented) == {*static.names(CheckStep()), *probe_planner.names(CheckStep(profile="pytorch"))}
