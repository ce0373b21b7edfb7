"""`pipeline history TEST` with 1,000 runs of 20,000 tests stored, against an empty nox session."""

import random
import tempfile
from pathlib import Path

from benchmarks.harness import NOX, PIPELINE, measure, medians, verdict
from pipeline.history.database import NAME, open_database
from pipeline.history.step_runs import Series, StepRun, Verdict
from pipeline.model.config.cache import Cache
from tests.support.projects import Project, commit, git

RUNS, TESTS = 1000, 20_000
NOXFILE = "import nox\n\n@nox.session(python=False)\ndef empty(session): pass\n"


def main():
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder, "project"), Path(folder, "cache"))
        commit(project.configure('[steps.test]\nkind = "pytest"', {"noxfile.py": NOXFILE}).root)
        for _ in range(RUNS - 1):
            git(project.root, "commit", "--allow-empty", "-m", "change")
        commits, rng = git(project.root, "rev-list", "--reverse", "HEAD").split(), random.Random(0)
        names = [f"tests/test_module_{index // 100}.py::test_operator[float32-{index}]" for index in range(TESTS)]
        verdicts = {name: (Verdict.PASSED, round(rng.expovariate(1 / 300))) for name in ["", *names]}
        (file := project.root / ".pipeline" / NAME).parent.mkdir()
        with open_database(file) as database:
            for number, each in enumerate(commits):
                verdicts[names[77]] = (Verdict.FAILED if number >= 600 else Verdict.PASSED, 100)
                run = StepRun(
                    id=str(number),
                    series=Series("test-cpu", ""),
                    started=f"{number:04}",
                    commit=each,
                    as_committed=True,
                    upstreams={},
                    key=each,
                    status="passed",
                    exported=False,
                    verdicts=verdicts,
                )
                database.add([run], Cache().max_history_size)
            assert len(database.sightings(run.series, names[77])) == RUNS

        def ask():
            return measure([*PIPELINE, "history", names[77]], project.root, project.env)

        assert f"since {commits[600][:12]}" in ask().output
        ours, empty = medians(ask, lambda: measure([*NOX, "-s", "empty"], project.root), rounds=9)
        figures = f"{ours:.2f} s against {empty:.2f} s, {file.stat().st_size / 1e6:.0f} MB"
        verdict("history of one test, in empty nox sessions", figures, ours / empty, at_most=3)


if __name__ == "__main__":
    main()
