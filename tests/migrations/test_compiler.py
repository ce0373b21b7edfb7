"""examples/compiler, on the real engine."""

import re
import subprocess
from types import SimpleNamespace

import pytest

from pipeline.common.network import PROXIES
from tests.migrations.support import edit, log, serving, suite, verdicts, wheel
from tests.support.projects import commit, git

pytestmark = pytest.mark.slow
EXAMPLE = "compiler"


@pytest.fixture(scope="module")
def ci(new_copy):
    project = new_copy()
    return SimpleNamespace(project=project, ran=project.nox("-s", "ci-cpu"))


def calls(project):
    """What the built compiler makes of the classifier model."""
    command = [project.out("build") / "tree/loomopt", project.root / "model-files/classifier/layers.txt"]
    return subprocess.check_output(command, text=True).replace("(x);", "").split()


def test_ci_runs_every_step_but_the_docs(ci):
    steps = {f"{step}-cpu" for step in ("style", "build", "wheel", "demo", "models", "test")}
    assert steps <= {step for step, status in ci.ran.statuses.items() if status == "passed"}
    assert "docs-cpu" not in ci.ran.statuses
    assert wheel(ci.project, "wheel").name.startswith("loom-0.0.0-cp311-")


def test_the_demo_runs_against_the_installed_tree(ci):
    assert (ci.project.out("build") / "lib/cmake/loom/loomConfig.cmake").exists()
    assert "demo: mkldnn_conv, cblas_matmul" in log(ci.ran, "demo-cpu")


def test_ctest_runs_on_several_workers_and_quietly(ci):
    tests = ["lower", "download_classifier", "download_detector", "step_models", "python"]
    assert verdicts(ci.ran, "test-cpu") == dict.fromkeys(tests, "passed")
    assert len({process.worker for process in suite(ci.ran, "test-cpu").processes}) > 1
    assert "(x);" not in log(ci.ran, "test-cpu")


def test_verbose_ctest_shows_what_the_models_compile_to(example):
    output = log(example.run("test-cpu", "-V"), "test-cpu")
    assert (output.count("mkldnn_conv(x);"), output.count("cblas_matmul(x);")) == (3, 4)


@pytest.mark.parametrize(
    ("switch", "expected"),
    [("mkldnn", ["loop_conv", "relu", "cblas_matmul"]), ("mkl", ["loop_conv", "relu", "loop_matmul"])],
)
def test_one_named_target_with_a_switch_off(example, switch, expected):
    example.run("build-cpu", "--set=target=loomopt", f"--set={switch}=off")
    assert calls(example) == expected
    assert not (example.out("build") / "tree/tests/lower_test").exists()


def test_another_python(example):
    ran = example.run("test-py312", "-R", "python")
    assert verdicts(ran, "test-py312") == {"python": "passed"}
    assert wheel(example, "wheel", "py312").name.startswith("loom-0.0.0-cp312-")


def test_the_style_check_fails_on_unformatted_code_and_leaves_the_checkout(example):
    commit(example.root, {"src/ugly.cc": "int   ugly( ){return 1;}\n"})
    assert "+int ugly() { return 1; }" in example.run("style-cpu", expect=1).output
    assert git(example.root, "status", "--porcelain") == ""


def test_doxygen_and_sphinx_make_the_manual(example):
    example.run("docs-cpu")
    page = (example.out("docs") / "index.html").read_text()
    assert "Chooses the function that computes a layer." in page  # Doxygen, from the header.
    assert "Names the function that computes a layer." in page  # From the installed wheel.
    assert "mkldnn_conv, relu, cblas_matmul" in page  # The wheel, run on a downloaded model.


def test_the_proxy_is_on_or_off_by_step_and_download(ci, example, tmp_path):
    """`ci` has built the images, so that nothing but the downloads asks either server."""
    asked = {}

    def server(name):
        def answer(request):
            asked[model := request.path.rpartition("/")[2]] = name
            return 200, (example.root / ".downloads" / model).read_bytes()

        return serving(answer)

    edit(example, "pipeline.toml", 'run = "pre-commit', 'run = "echo proxy=${http_proxy-none}; pre-commit')
    edit(example, "pipeline.toml", "cmake -S . ", "echo proxy=${http_proxy-none}\ncmake -S . ")
    with server("origin") as origin, server("proxy") as proxy:
        edit(example, "pipeline.toml", '".downloads/', f'"{origin}/')
        env = dict.fromkeys(PROXIES, "") | {"http_proxy": proxy, "PIPELINE_CACHE_DIR": str(tmp_path)}
        ran = example.run("style-cpu", "build-cpu", "models-cpu", env=env)
    assert asked == {"classifier.tar": "origin", "detector.tar": "proxy"}
    seen = [re.search(r"proxy=(\S+)", log(ran, step))[1] for step in ("style-cpu", "build-cpu")]
    assert seen == [proxy, "none"]
