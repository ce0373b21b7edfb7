"""Steps whose work is not all in their results, and inputs that change behind the key's back."""

import pytest

from pipeline.execution.preparing import wheelhouse
from tests.support.packages import make_wheel


@pytest.mark.parametrize(
    ("keys", "runs"),
    [
        ('network = true\nsecrets = ["TOKEN"]', 2),
        ("network = true", 2),
        ('secrets = ["TOKEN"]', 2),
        ('secrets = ["NOT_SET"]', 1),
        ('network = "false"', 1),
        ('network = true\nsecrets = ["TOKEN"]\ncache = true', 1),
    ],
)
def test_a_step_with_effects_is_cached_only_if_it_asks(run, offline, tmp_path, monkeypatch, keys, runs):
    monkeypatch.setenv("TOKEN", "made-up-token")
    offline.configure(f'[steps.upload]\nrun = "echo sent >> {tmp_path}/server"\n{keys}')
    second = [run(offline, "upload-cpu")["upload"] for _ in range(2)][1]
    assert (tmp_path / "server").read_text() == "sent\n" * runs
    assert ("unless it has `cache = true`" in "".join(second.why)) == (runs == 2)


def test_a_wheel_step_that_downloads_stays_cached(run, offline):
    backend = """
        import shutil
        def build_wheel(folder, *_, **__):
            return shutil.copy("np_a-1.0-py3-none-any.whl", folder).rpartition("/")[2]
    """
    pyproject = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    offline.configure(
        '[steps.build]\nkind = "wheel"\nnetwork = true', {"pyproject.toml": pyproject, "backend.py": backend}
    )
    make_wheel(offline.root, "np_a")
    assert [run(offline, "build-cpu")["build"].status for _ in range(2)] == ["passed", "cached"]


@pytest.mark.slow
def test_no_cache_resolves_dependencies_again_once_for_the_run(run, offline, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    make_wheel(tmp_path / "index", "np_dependency", "1.0")
    make_wheel(offline.root, "np_a", requires=["np_dependency"])
    offline.configure("""
        [steps.build]
        run = 'cp *.whl "$PIPELINE_OUT"'
        [steps.use]
        install = ["build"]
        run = 'python -c "import np_dependency as d; print(d.VERSION)" > "$PIPELINE_OUT/version"'
    """)
    run(offline, "use-cpu")
    make_wheel(tmp_path / "index", "np_dependency", "2.0")
    calls, resolve = [], wheelhouse._resolve
    monkeypatch.setattr(wheelhouse, "_resolve", lambda *arguments: calls.append(1) or resolve(*arguments))
    run(offline, "use-cpu", no_cache=True)
    assert ((offline.out("use") / "version").read_text(), len(calls)) == ("2.0\n", 1)
    assert run(offline, "use-cpu")["use"].status == "cached"


def test_a_result_is_not_cached_if_a_mount_changed_while_the_step_ran(run, offline, tmp_path):
    (data := tmp_path / "data").write_text("old")
    offline.configure(f'[steps.read]\nmounts.data = "../data"\nrun = "echo new > {data}"')
    run(offline, "read-cpu")
    data.write_text("old")
    assert run(offline, "read-cpu")["read"].status == "passed"
