"""Locks and exports hash what the user asked for. Those of a release outlive changes to our templates and keys."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from pipeline.model.flags import Flags
from pipeline.planning import released
from pipeline.planning.definitions import export_hashes
from pipeline.planning.facts import plan_project
from pipeline.planning.loading import load
from pipeline.storage.store import Store
from tests.released import sample, variety
from tests.released.support import RELEASES, SECOND, read
from tests.support.projects import REPOSITORY

HASHES = read(SECOND / "hashes.json")


def plan(project, edited=None):
    """Of `variety`, with other contents for some files."""
    sample.write(project.root, variety.FILES | (edited or {}))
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


@pytest.mark.slow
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
    before, after = plan(varied), plan(varied, {"pipeline.toml": variety.CONFIGURATION.replace(old, new, 1)})
    assert exported(after, released.export_hashes, 2)[job] != HASHES["jobs"][job]
    assert exported(after, export_hashes)[job] != exported(before, export_hashes)[job]


def lock(project, asked):
    images = {key: {"asked": each, "base": "locked", "pip": {}, "system": {}} for key, each in asked.items()}
    project.write({"pipeline.lock": json.dumps({"version": 1, "images": images})})


def stale(made):
    return {key for key, recipe in made.images.items() if recipe.base != "locked"}


@pytest.fixture(params=["released", "current"])
def locked(request, varied):
    current = request.param == "current"
    lock(varied, {key: recipe.asked for key, recipe in plan(varied).images.items()} if current else HASHES["images"])
    return varied


def test_a_lock_is_out_of_date_for_just_the_images_whose_request_changed(locked):
    """Each edit is for other images, so one plan shows them all."""
    assert stale(plan(locked)) == set()
    edits = {
        "python": ('python = "3.9"', 'python = "3.10"'),
        "free-threaded": ('"3.13t"', '"3.13"'),
        "debian": ("trixie", "sid"),
        "torch": ("triton==3.6.0", "triton==3.7.0"),
        "musa-old": ('"3.1.1"', '"4.0.1"'),
        "cuda-platform": ('"12.2", platform = "manylinux_2_28"', '"12.2", platform = "manylinux_2_34"'),
        "cuda-base": ('["cudnn"]', '["cufft"]'),
        "cpu+analyze": ('kind = "analyze"', 'kind = "analyze"\nclang = 18'),
    }
    config = variety.CONFIGURATION
    for old, new in edits.values():
        config = config.replace(old, new, 1)
    assert stale(plan(locked, {"pipeline.toml": config})) == set(edits)

    files = {"constraints.txt": "six<3", "links/helper-1.0.tar.gz": "1", "install.sh": "false"}
    files["system.j2"] = variety.FILES["system.j2"].replace("block system", "block extra")
    moved = {f"cuda{major}-system" for major in (11, 12, 13)}
    assert stale(plan(locked, files)) == {"platform", "python", "template", "template+script", *moved}


def test_what_does_not_reach_an_image_leaves_a_lock_valid(locked):
    files = {
        "pipeline.toml": variety.CONFIGURATION.replace('"80", ', "").replace('run = "true"', 'run = "false"'),
        "extra.j2": variety.FILES["extra.j2"] + "{# A comment. #}",
        "requirements.txt": "# Another comment.\nsix\n-c constraints.txt\n",
    }
    assert stale(plan(locked, files)) == set()


def test_a_dockerfile_comment_in_the_projects_template_is_not_hashed(varied):
    commented = plan(varied, {"extra.j2": variety.FILES["extra.j2"].replace("COPY", "# A comment.\nCOPY")})
    assert "# A comment." in commented.images["template"].dockerfile
    assert commented.images["template"].asked == plan(varied).images["template"].asked


ASK_A_CHANGED_PROGRAM = """
import json, pathlib, sys
from pipeline.execution.recording import exchange
from pipeline.model.flags import Flags
from pipeline.planning.definitions import export_hashes
from pipeline.planning.facts import plan_project
from pipeline.planning.loading import load
from pipeline.storage.store import Store

store = Store(pathlib.Path(sys.argv[1]))
plan = plan_project(load(pathlib.Path.cwd()), ["publish-cpu"], Flags(locked=True), store, print)
exports = [exchange.read_exports([pathlib.Path(path)], store) for path in sys.argv[2:]]
imported = [exchange.imported_steps(each, plan, store) for each in exports]
image, build = plan.images["cpu"], plan.jobs[0]
print(json.dumps({
    "imported": [sorted(map(str, each)) for each in imported],
    "hashes": [image.asked, [export_hashes(plan, job) for job in plan.jobs]],
    "changed": ["# A comment" in image.dockerfile, hasattr(build.step, "new_key"), "PIPELINE_NEW" in build.env],
}))
"""


def test_a_comment_in_a_template_and_a_new_key_leave_locks_and_exports_valid(offline, tmp_path):
    def ask():
        command = [sys.executable, "-c", ASK_A_CHANGED_PROGRAM, offline.cache, *(r / "results.tar" for r in RELEASES)]
        env = os.environ | {"PYTHONPATH": str(program)}
        return json.loads(subprocess.check_output(command, cwd=offline.root, env=env))

    def edit(name, old, new):
        text = (program / name).read_text()
        assert old in text
        (program / name).write_text(text.replace(old, new + old, 1))

    program = tmp_path / "program"
    for folder in ("pipeline", "images", "templates"):
        shutil.copytree(REPOSITORY / folder, program / folder)
    sample.create(offline.root, (SECOND / "pipeline.lock").read_text())
    before = ask()
    edit("templates/base.Dockerfile.j2", "USER root", "# A comment\n")
    edit("images/base/install-set", "set -euo", "# A comment\n")
    edit("pipeline/model/config/base.py", "    needs: ", "    new_key: int = 7\n")
    edit("pipeline/model/inputs.py", "    platform: ", "    new_key: int = 7\n")
    edit("pipeline/planning/variables.py", '"PIPELINE_ROOT":', '"PIPELINE_NEW": "1", ')
    after = ask()
    assert (before["changed"], after["changed"]) == ([False] * 3, [True] * 3)
    assert after["imported"] == [["build-cpu", "check-cpu", "smoke-cpu", "test-cpu"]] * 2
    assert after["hashes"] == before["hashes"]
