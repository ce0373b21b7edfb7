import json
import shutil

import pytest

from tests.support.inprocess import call
from tests.support.packages import make_wheel
from tests.support.projects import commit

CHAIN = """
[image]
pip = ["build", "setuptools", "pytest"]
find-links = ["../index"]
[steps.upstream]
inputs = ["upstream"]
run = 'cp upstream/*.whl "$PIPELINE_OUT"'
[steps.plugin]
inputs = ["plugin"]
install = ["upstream"]
run = 'cp plugin/*.whl "$PIPELINE_OUT"'
[steps.use]
inputs = ["test_it.py"]
install = ["plugin"]
run = "pytest -qs test_it.py"
"""
TEST = """
import np_framework, np_helper, np_plugin
def test_it():
    print("seen", np_framework.VERSION, np_framework.WORD, np_helper.VERSION)
"""


@pytest.mark.slow
def test_wheels_chain_win_over_the_index_and_are_really_reinstalled(project, tmp_path):
    make_wheel(tmp_path / "index", "np_framework", "9.0", "WORD = 'index'")
    make_wheel(tmp_path / "index", "np_helper", "2.0")
    make_wheel(project.root / "plugin", "np_plugin", requires=["np_framework", "np_helper"])
    project.configure(CHAIN, {"test_it.py": TEST})
    project.run("image-cpu")
    for word in ("first", "again"):
        make_wheel(project.root / "upstream", "np_framework", code=f"WORD = {word!r}")
        ran = project.run("use-cpu", env={"PIP_NO_INDEX": "1"})
        assert f"seen 1.0 {word} 2.0" in ran.output
        assert ("resolving" in ran.output) == (word == "first")
    make_wheel(project.root / "plugin", "np_plugin", requires=["np_framework>=2"])
    assert "np_framework>=2" in project.run("use-cpu", env={"PIP_NO_INDEX": "1"}, expect=1).output


def test_installing_a_step_that_made_no_wheel_fails(project):
    project.configure('[steps.build]\nrun = "true"\n[steps.use]\ninstall = ["build"]\nrun = "true"')
    assert "hold no wheel" in project.run("use-cpu", expect=1).step("use-cpu")["reason"]


@pytest.mark.slow
def test_a_lock_holds_commits_and_packages_still(project, tmp_path):
    first = commit(tmp_path / "up.git", {"u": "old\n"})
    for name in ("np_tool", "np_helper"):
        make_wheel(tmp_path / "index", name)
    make_wheel(project.root, "np_plugin", requires=["np_helper"])
    config = """
        [image]
        pip = ["np_tool"]
        [sources.up]
        url = "../up.git"
        ref = "main"
        [steps.build]
        run = 'cp *.whl "$PIPELINE_OUT"'
        [steps.use]
        install = ["build"]
        image.pip = ["np_tool"]
        workdir = "up"
        run = 'python -c "import np_tool as t, np_helper as h; print(t.VERSION, h.VERSION)" | paste - u'
    """
    project.configure(config).env["PIP_FIND_LINKS"] = str(tmp_path / "index")
    project.pipeline("lock")
    text = (project.root / "pipeline.lock").read_text()
    lock = json.loads(text)
    assert lock["sources"]["up"]["commit"] == first
    assert lock["images"]["cpu"]["base"].startswith("nox-pipeline-base:")
    assert lock["images"]["cpu"]["pip"]["project"][0].startswith("np-tool==1.0 --hash=sha256:")
    assert lock["wheels"]["use-cpu"][0].startswith("np-helper==1.0 --hash=sha256:")
    assert "://" not in text
    assert str(tmp_path) not in text

    commit(tmp_path / "up.git", {"u": "new\n"})
    for name in ("np_tool", "np_helper"):
        make_wheel(tmp_path / "index", name, "2.0")
    shutil.rmtree(project.cache)
    lock["images"]["cpu"]["system"]["deb:ccache"] = "0.1"
    output = project.write({"pipeline.lock": json.dumps(lock)}).run("use-cpu", "--locked").output
    assert "1.0 1.0\told" in output
    assert "deb:ccache 0.1 -> " in output

    make_wheel(tmp_path / "index", "np_helper", code="TAMPERED = True")
    shutil.rmtree(project.cache)
    assert "DO NOT MATCH THE HASHES" in project.run("use-cpu", "--locked", expect=1).output

    project.pipeline("lock")
    (project.root / "pipeline.lock").rename(tmp_path / "aside")
    assert "2.0 2.0\tnew" in project.run("use-cpu").output
    (tmp_path / "aside").rename(project.root / "pipeline.lock")
    project.configure(
        config.replace('"main"', '"HEAD"').replace('        pip = ["np_tool"]', 'pip = ["np_tool", "six"]')
    )
    stale = "out of date for source up, image cpu"
    assert stale in call(project, "run", "use-cpu", "--locked", expect=2)
    assert f"warning: pipeline.lock is {stale}" in call(project, "run", "use-cpu", "--dry-run")
