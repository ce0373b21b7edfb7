import random
import tomllib

import pytest

from pipeline.model.expressions import render
from pipeline.scaffold.writing import _value, literal
from tests.support.projects import commit


def test_pyproject_gives_requirements_extras_and_the_test_folder(init):
    pyproject = """
        [build-system]
        requires = ["scikit-build-core>=0.9", "setuptools_scm; python_version >= '3.8'"]
        [project.optional-dependencies]
        test = ["hypothesis"]
        docs = ["sphinx"]
        [dependency-groups]
        base = ["numpy"]
        tests = [{ include-group = "base" }, "pytest-mock"]
        [tool.pytest.ini_options]
        addopts = "--cov=x"
    """
    commit(init.root, {"pyproject.toml": pyproject, "python/tests/unit/test_a.py": "", "k.cu": ""})
    config = init({})
    build, test = config.steps["build"], config.steps["test"]
    assert config.image.pip == ()
    assert test.image.pip == ("numpy", "pytest", "pytest-cov", "pytest-mock")
    assert (test.args, test.extras, test.gpus) == (("python/tests",), ("test",), 1)
    assert (build.kind, build.git, build.inputs, build.assume_gpu) == ("wheel", True, None, False)
    assert list(config.targets) == ["cpu", "cuda"]


def test_setup_py_is_read_and_not_run(init):
    setup = """
        from Cython.Build import cythonize
        from setuptools import setup
        NEEDS = ["cffi"] + ["Cython<4"]
        raise SystemExit("it ran")
        setup(setup_requires=NEEDS, ext_modules=cythonize("a.pyx"))
    """
    config = init({"setup.py": setup})
    assert config.image.pip == ("Cython<4",)
    assert "no tests were found" in init.output
    assert list(config.steps) == ["build", "check"]


def test_nothing_is_overwritten(init):
    init({"setup.py": "", "noxfile.py": "# mine"})
    assert "pipeline.register()" in init.output
    init({"pipeline.toml": "# mine"}, expect=2)
    assert "overwrites nothing" in init.output
    assert {(init.root / name).read_text() for name in ("noxfile.py", "pipeline.toml")} == {"# mine"}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "neither a pyproject.toml nor a setup.py"),
        ({"a/setup.py": "", "b/setup.py": ""}, "These folders have one: a, b"),
        ({"setup.py": "print 1"}, "setup.py is not valid Python"),
        ({"pyproject.toml": "[project"}, "pyproject.toml: Expected ']'"),
        ({"setup.py": "", "setup.cfg": "name = x"}, "setup.cfg: File contains no section headers"),
    ],
)
def test_a_project_that_cannot_be_read(init, files, message):
    init(files, expect=2)
    assert message in init.output
    assert not (init.root / "pipeline.toml").exists()


def test_a_package_in_a_subfolder(init):
    files = {"pyproject.toml": "[tool.ruff]", "python/setup.py": "", "python/tests/test_a.py": "", "tests/a.cpp": ""}
    steps = init(files).steps
    assert (steps["build"].package_dir, steps["test"].workdir, steps["test"].args) == ("python", "python", ("tests",))


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": '[project]\nrequires-python = ">=3.12"'},
        {"setup.py": "", "setup.cfg": "[options]\npython-requires = >=3.12"},
    ],
)
def test_python_follows_requires_python(init, files):
    assert init(files).targets["cpu"].python == "3.12"


def test_any_text_survives_toml_and_jinja():
    rng = random.Random(0)
    for _ in range(500):
        text = "".join(rng.choices(["{{", "}}", "{", "%", "#", "'", '"', "\\", "\n", "\x7f", "é", " ", "a"], k=6))
        assert render(tomllib.loads(f"a = {_value(literal(text))}")["a"], {}) == text


def test_hip_sources_give_a_rocm_target(init):
    pyproject = '[build-system]\nrequires = ["scikit-build-core"]\nbuild-backend = "scikit_build_core.build"'
    files = {"pyproject.toml": pyproject, "k.hip": "", "tests/test_a.py": "def test_a(): pass"}
    config = init(files | {"CMakeLists.txt": "project(k CXX)\nif(USE_HIP)\nenable_language(HIP)\nendif()"})
    assert ([*config.targets], config.steps["test"].gpus) == (["cpu", "rocm"], 1)
    assert [*init({"pipeline.toml": None, "CMakeLists.txt": "project(k CXX HIP)"}).targets] == ["rocm"]
