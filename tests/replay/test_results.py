"""A replay tests the bytes that the recorded run tested. The build here never gives the same bytes twice."""

import json
import re
import shutil

import pytest

from pipeline.execution.recording import bundle
from tests.replay.recorded import clone_of, doctored, members, verdict, with_stand_in_for_gh
from tests.support.inprocess import call
from tests.support.projects import Project, commit

CONFIG = """
    [cache]
    remote-images = "none"
    [steps.build]
    inputs = ["source"]
    secrets = ["TOKEN"]
    cache = true
    run = 'cat source /proc/sys/kernel/random/uuid >"$PIPELINE_OUT/built"'
    [steps.use]
    needs = ["build"]
    run = 'echo "tested $(cat "$PIPELINE_STEP_BUILD/built")"; false'
"""
SAME = "The same failure happened: use-cpu."


def bytes_tested(output):
    return re.search(r"tested (\S+)\n", output)[1]


@pytest.fixture(scope="module")
def recorded(engine, tmp_path_factory):
    """Two CI jobs. The second has failed twice: with room for the result in its bundle, and without."""
    top = tmp_path_factory.mktemp("recorded")
    (top / "remote").mkdir()
    commit((origin := Project(top / "origin", top / "cache").configure(CONFIG, {"source": "old-"})).root)
    env = {"PIPELINE_CI_JOB": "cpu", "PIPELINE_REMOTE_CACHE": (top / "remote").as_uri()}
    call(origin, "run", "build-cpu", "--push-cache", "--export", top / "artifacts/pipeline-results-cpu", env=env)
    shard = clone_of(origin, "shard")
    for room, name in ((1 << 20, "whole.tar.gz"), (0, "artifacts/pipeline-run-use/repro.tar.gz")):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(bundle, "_IMPORTED_RESULTS", room)
            output = call(shard, "run", "use-cpu", "--import", top / "artifacts", expect=1)
        (top / name).parent.mkdir(exist_ok=True)
        shutil.copy(shard.root / ".pipeline/runs/latest/repro.tar.gz", top / name)
    return origin, top, bytes_tested(output)


@pytest.fixture
def laptop(recorded, tmp_path):
    return clone_of(recorded[0], tmp_path.name)


@pytest.mark.slow
@pytest.mark.each_engine
@pytest.mark.parametrize("place", ["the bundle", "your cache", "--import", "a folder", "GitHub", "the remote cache"])
def test_the_recorded_result_is_taken_from(recorded, laptop, tmp_path, place):
    origin, top, then = recorded
    small = top / "artifacts/pipeline-run-use/repro.tar.gz"
    arguments, env = {
        "the bundle": ([top / "whole.tar.gz"], {}),
        "your cache": ([small], {"PIPELINE_CACHE_DIR": str(origin.cache)}),
        "--import": ([small, "--import", top / "artifacts"], {}),
        "a folder": ([top / "artifacts"], {}),
        "GitHub": (["42", "--job", "use"], with_stand_in_for_gh(top / "artifacts", tmp_path)),
        "the remote cache": ([small], {"PIPELINE_REMOTE_CACHE": (top / "remote").as_uri()}),
    }[place]
    output = call(laptop, "repro", *arguments, env=env, expect=1)
    assert bytes_tested(output) == then
    assert "differ" not in output.lower()
    assert output.endswith(f"{SAME}\n")


def test_with_only_another_build_at_hand_it_builds_again_and_says_so(recorded, laptop, tmp_path):
    _, top, then = recorded
    (artifacts := tmp_path / "artifacts").mkdir()  # Those with results have expired.
    shutil.copytree(top / "artifacts/pipeline-run-use", artifacts / "pipeline-run-use")
    call(laptop, "run", "build-cpu", "--export", other := tmp_path / "other")
    output = call(laptop, "repro", "42", "--import", other, env=with_stand_in_for_gh(artifacts, tmp_path), expect=1)
    assert bytes_tested(output) not in (then, (laptop.out("build") / "built").read_text().strip())
    assert "warning: gh could not download pipeline-results-cpu" in output
    assert "so the bytes may differ" in output
    assert "build-cpu ran again, and its results are not the same bytes" in output
    assert output.endswith(f"{SAME}\n")


def test_only_an_edit_that_reaches_the_build_builds_again(recorded, laptop):
    _, top, then = recorded
    for edited, is_as_recorded in (("notes", True), ("source", False)):
        output = call(laptop.write({edited: "new-"}), "repro", top / "whole.tar.gz", "--edits", expect=1)
        assert (bytes_tested(output) == then) is is_as_recorded
    assert bytes_tested(output).startswith("new-")


def test_the_result_of_a_step_with_a_secret_stays_out_of_the_bundle(laptop, tmp_path):
    call(laptop, "run", "build-cpu", "--export", tmp_path / "export", env={"TOKEN": "made-up-token"})
    then = bytes_tested(call(laptop, "run", "use-cpu", "--import", tmp_path / "export", expect=1))
    files = members(laptop.root / ".pipeline/runs/latest/repro.tar.gz")
    assert "build-cpu" in json.loads(files.pop("manifest.json"))["results"]
    assert not any(then.encode() in data for data in files.values())


@pytest.mark.parametrize("files", [{"../outside": ["link", "x"]}, {"built": ["file", "../../outside"]}])
def test_a_result_cannot_name_a_file_outside(recorded, laptop, tmp_path, files):
    def change(manifest):
        manifest["results"]["build-cpu"]["result"]["files"] = files

    bad = doctored(recorded[1] / "whole.tar.gz", tmp_path / "bad.tar.gz", change)
    assert "the bundle is refused because of the path" in call(laptop, "repro", bad, expect=2)


@pytest.mark.slow
@pytest.mark.parametrize("needs_the_network", [False, True])
def test_a_wheel_is_built_again_with_the_recorded_build_requirements(project, tmp_path, needs_the_network):
    requires = '["setuptools", "six"]' if needs_the_network else '["setuptools"]'
    files = {
        "pyproject.toml": f'[build-system]\nrequires = {requires}\n[project]\nname = "tiny"\nversion = "1"\n',
        "setup.py": "import importlib.util, setuptools\nif importlib.util.find_spec('six'):\n"
        "    import six; open('tiny.py', 'w').write(f'exit(\"six {six.__version__}\")')\n"
        "setuptools.setup(py_modules=['tiny'])\n",
        "tiny.py": "",
    }
    config = "[steps.build]\nkind = 'wheel'\n[steps.use]\ninstall = ['build']\nrun = 'cd /; python -m tiny; false'"
    commit(project.configure(config, files).root)
    project.run("build-cpu", "--export", tmp_path / "export")
    failed = clone_of(project, "shard").run("use-cpu", "--import", tmp_path / "export", expect=1)

    def older_and_lost(manifest):
        needed = manifest["results"]["build-cpu"]
        needed["included"], needed["result"]["files"] = False, {"lost.whl": ["file", "0" * 64]}
        pins = manifest["wheel_pins"]["build-cpu"]
        assert [pin.partition("==")[0] for pin in pins] == (["six"] if needs_the_network else [])
        pins[:] = ["six==1.15.0" for _ in pins]

    lost, laptop = doctored(failed.folder / "repro.tar.gz", tmp_path / "lost.tar.gz", older_and_lost), clone_of(project)
    if needs_the_network:
        assert "--allow-network fetches them" in laptop.pipeline("repro", lost, expect=2).output
        assert "[use-cpu] six 1.15.0" in laptop.pipeline("repro", lost, "--allow-network", expect=1).output
    else:
        assert verdict(laptop.pipeline("repro", lost, expect=1)) == SAME
