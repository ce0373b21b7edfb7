"""Locks and exports hash what the user asked for. Those of a release outlive changes to our templates and keys."""

import pytest

from pipeline.model.flags import Flags
from pipeline.planning import released
from pipeline.planning.definitions import export_hashes
from pipeline.planning.facts import plan_project
from pipeline.planning.loading import load
from pipeline.storage.store import Store
from tests.released import sample, variety
from tests.released.support import read

HASHES = read("../7664d89/hashes.json")


def plan(project, *edit):
    """Of `variety`. An edit is the name of a file, a text in it, and what replaces that."""
    sample.write(project.root, variety.FILES)
    if edit:
        name, old, new = edit
        assert old in variety.FILES[name]
        sample.write(project.root, {name: variety.FILES[name].replace(old, new, 1)})
    loaded = load(project.root)
    sessions = [*(f"{name}-{target}" for target in loaded.config.targets for name in ("image", "ci")), "publish"]
    return plan_project(loaded, sessions, Flags(), Store(project.cache), print)


@pytest.fixture
def varied(offline):
    sample.commit(offline.root, variety.FILES)
    return offline


def exported(made, hashes, *version):
    return {str(job.id): hashes(made, job, *version) for job in made.jobs if not job.skip}


def test_version_2_of_an_export_is_read_for_every_kind_of_step(varied):
    assert exported(plan(varied), released.export_hashes, 2) == HASHES["jobs"]


@pytest.mark.parametrize(
    ("job", "old", "new"),
    [
        ("script-cpu", 'run = "true"', 'run = "false"'),
        ("script-cpu", "env.DEBUG", "env.OTHER"),
        ("script-cpu", "env.DEBUG", 'env.SOURCE_DATE_EPOCH = "1"\nenv.DEBUG'),
        ("script-cpu", "env.DEBUG", "mounts.more = 'links'\nenv.DEBUG"),
        ("script-cpu", "env.DEBUG", "downloads = []\nenv.DEBUG"),
        ("script-cpu", "fail-if-dirty = true", ""),
        ("script-template", ', env.TARGET = "{{ target }}"', ""),
        ("script-cuda", '"80", ', ""),
        ("wheel-cpu", "cpu = {}", 'cpu = { cpu-baseline = "x86-64-v3" }'),  # A key that the release lacked.
        ("scripts-cpu", "Z = 1", "Z = true"),
    ],
)
def test_a_changed_request_matches_no_version_of_an_export(varied, job, old, new):
    before, after = plan(varied), plan(varied, "pipeline.toml", old, new)
    assert exported(after, released.export_hashes, 2)[job] != HASHES["jobs"][job]
    assert exported(after, export_hashes)[job] != exported(before, export_hashes)[job]
