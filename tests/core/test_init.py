from pipeline import project
from tests.support.inprocess import call
from tests.support.projects import commit


def test_pyproject_gives_requirements_extras_and_the_test_folder(offline):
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
    commit(offline.root, {"pyproject.toml": pyproject, "python/tests/unit/test_a.py": "", "k.cu": ""})
    call(offline, "init")
    config = project.load(offline.root).config
    build = ("build", "scikit-build-core>=0.9", "setuptools_scm; python_version >= '3.8'")
    assert config.image.pip == (*build, "pytest", "numpy", "pytest-mock", "pytest-cov")
    assert (config.steps["test"].args, config.steps["test"].extras) == (("python/tests",), ("test",))
    assert config.steps["build"].git
    assert list(config.targets) == ["cpu", "cuda"]


def test_setup_py_is_read_and_not_run(offline):
    setup = """
        from Cython.Build import cythonize
        from setuptools import setup
        NEEDS = ["cffi"]
        raise SystemExit("it ran")
        setup(setup_requires=NEEDS, ext_modules=cythonize("a.pyx"))
    """
    output = call(offline.write({"setup.py": setup}), "init")
    config = project.load(offline.root).config
    assert config.image.pip == ("build", "setuptools", "cffi", "Cython")
    assert "no tests were found" in output
    assert list(config.steps) == ["build", "check"]


def test_nothing_is_overwritten(offline):
    offline.write({"setup.py": "", "noxfile.py": "# mine"})
    assert "pipeline.register()" in call(offline, "init")
    offline.write({"pipeline.toml": "# mine"})
    assert "overwrites nothing" in call(offline, "init", expect=2)
    assert {(offline.root / name).read_text() for name in ("noxfile.py", "pipeline.toml")} == {"# mine"}


def test_a_folder_that_is_no_project(offline):
    assert "neither a pyproject.toml nor a setup.py" in call(offline, "init", expect=2)
