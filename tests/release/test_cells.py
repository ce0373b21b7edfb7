"""The guide's release, and what the cells of a matrix share."""

import pytest

from pipeline.execution.compiling.compiler_cache import toolchain
from pipeline.model.flags import Flags
from pipeline.model.record import BuiltImage
from pipeline.planning.facts import plan_project
from pipeline.planning.loading import load
from pipeline.storage.store import Store
from tests.manual.pages import blocks
from tests.release.support import contents, manifest
from tests.support.diffs import diff
from tests.support.projects import REPOSITORY, commit


def test_the_guide_releases_24_cells_in_at_most_40_lines(offline):
    text = blocks(REPOSITORY / "docs/guides/releasing.md", "toml")[0]
    assert len(text.splitlines()) <= 40
    commit(offline.root, {"pipeline.toml": text})
    plan = plan_project(load(offline.root), ["publish"], Flags(), Store(offline.cache), print)
    publish = plan.jobs[-1]
    assert [len(publish.ids_of(need)) for need in ("sdist", "build", "test", "check")] == [1, 24, 24, 24]
    assert publish.objections == {}


@pytest.mark.slow
def test_one_wheel_is_built_for_all_pythons_and_each_tests_it(run, demo):
    shared = 'env.LABEL = "+{{ matrix.v }}"', 'shared-across = "python"'
    file = (project := demo(edit=shared)).root / "pipeline.toml"
    file.write_text(file.read_text().replace('v = ["a", "b"]', 'python = ["3.12", "3.9"]'))
    run(project, "publish")
    assert [str(step.id) for step in run.record.steps if step.name == "build"] == ["build-t-py3.9"]
    out, wheel = project.out("publish", ""), "demo-1.0-py3-none-any.whl"
    assert sorted(contents(out / "dist")) == [wheel, "demo-1.0.tar.gz"]
    assert sorted(manifest(out)[wheel]["tested_by"]) == ["test-t-py3.12", "test-t-py3.9"]


def test_a_source_is_patched_once_for_all_cells(run, offline, tmp_path):
    commit(tmp_path / "up", {"f": "old\n"})
    config = "[targets.t]\nmatrix.v = [1, 2, 3]\n[sources.up]\nurl = '../up'\npatches = 'p'\n"
    offline.configure(f"{config}[steps.see]\nrun = 'grep new $PIPELINE_SOURCE_UP/f'")
    run(offline.write({"p/1.patch": diff("f", "old\n", "new\n")}), "see-t")
    assert run.record.status == "passed"
    assert sorted(step.status for step in run.record.steps if step.name == "patch") == ["cached", "cached", "passed"]


def test_compiled_objects_are_shared_between_pythons_but_not_between_compilers():
    def namespace(**packages):
        own = {"conda:gcc_impl_linux-64": "13.4"} | {f"conda:{name}": version for name, version in packages.items()}
        return toolchain(BuiltImage(tag="", id="", base="", packages=own))

    assert namespace() == namespace(python="3.13.1", libmpdec="4.0")
    assert namespace() != namespace(**{"gcc_impl_linux-64": "13.3"}) != namespace(**{"cuda-nvcc-tools": "13.0"})
