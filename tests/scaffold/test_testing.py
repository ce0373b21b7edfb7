import pytest

TEST = "def test_a(): pass"
CASE = "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): pass"
PYPROJECT = '[project]\nname = "My_Ext"\n'


@pytest.fixture
def step(init):
    def run(files):
        return init({"pyproject.toml": PYPROJECT, "tests/test_a.py": TEST} | files).steps["test"]

    return run


@pytest.mark.parametrize(
    ("files", "args"),
    [
        ({"tests/test_a.py": TEST, "examples/test_b.py": TEST, "vendor/x/tests/test_c.py": TEST}, ["tests"]),
        ({"src/p/__init__.py": "", "src/p/tests/test_a.py": TEST, "test/a_test.py": TEST}, ["src/p/tests", "test"]),
        ({"p/__init__.py": "", "p/test_a.py": CASE, "p/testing.py": CASE, "p/test_data.py": ""}, ["p/test_a.py"]),
        ({"tests.py": CASE}, ["tests.py"]),
        ({"tests/testa.py": CASE}, ["tests", "-o", "python_files=test_*.py *_test.py test*.py"]),
        ({"pytest.ini": "[pytest]\npython_files = check_*.py", "tests/check_a.py": TEST}, ["tests"]),
        ({"tox.ini": "[pytest]\ntestpaths = qa", "qa/test_a.py": TEST, "tests/test_b.py": TEST}, []),
        ({"setup.cfg": "[tool:pytest]\ntestpaths = gone", "test/test_a.py": TEST}, ["test"]),
        ({"pytest.ini": "[pytest]\ntestpaths = p\naddopts = --doctest-modules", "p/a.py": ""}, []),
    ],
)
def test_tests_are_found_where_pytest_or_unittest_would(init, files, args):
    assert list(init({"setup.py": ""} | files).steps["test"].args) == args


def test_testpaths_without_tests_give_no_step(init):
    assert "test" not in init({"setup.py": "", "pytest.ini": "[pytest]\ntestpaths = tests"}).steps


def test_a_requirement_file_loses_what_tests_do_not_need(init, step):
    lines = """
        -e .[speed]
        file:.#egg=my-ext
        my.ext==1
        -r base.txt
        -c pins.txt
        --index-url https://user:secret@example.invalid/simple
        flake8-bugbear  # a linter
        sphinx
        mypy
        hypothesis==6.0 \\
            --hash=sha256:00
        mock; python_version < "3"
        colorama; sys_platform == "win32"
        tomli; python_version < "3.11"
        ../sibling
    """
    files = {
        "pyproject.toml": PYPROJECT + 'optional-dependencies.speed = ["numpy", "my-ext[speed]"]',
        "requirements/test.txt": lines,
        "requirements/base.txt": "pytest>=7",
        "requirements/pins.txt": "pytest<9\nunrelated==1",
        "tests/test_a.py": "import mypy.api",
    }
    expected = ("hypothesis==6.0", "mypy", "numpy", "pytest<9,>=7", 'tomli; python_version < "3.11"')
    assert step(files).image.pip == expected
    assert all("../sibling" in text and "--index-url" in text for text in (init.output, init.text))
    assert "secret" not in init.output + init.text


def test_a_compiled_file_gives_versions_to_its_source(step):
    files = {"tests/requirements.in": "pytest\nblack", "tests/requirements.txt": "black==24\nclick==8\npytest==8.3"}
    assert step(files).image.pip == ("pytest==8.3",)


def test_a_file_for_developers_gives_only_what_the_tests_use(step):
    files = {"requirements-dev.txt": "pytest==7.4\nPyYAML==6\nrich", "tests/test_a.py": "import yaml, numpy, unknown"}
    assert step(files).image.pip == ("numpy", "pytest==7.4", "PyYAML==6")


def test_an_unknown_import_is_listed_and_never_installed(init, step):
    assert step({"tests/test_a.py": "import unknown\ntry: import numpy\nexcept: pass"}).image.pip == ("pytest",)
    assert "`import unknown`" in init.output


def test_an_extra_with_linters_is_copied_without_them(step):
    found = step({"setup.cfg": "[options.extras_require]\nTesting =\n  pytest<9\n  ruff"})
    assert (found.extras, found.image.pip) == ((), ("pytest<9",))


def test_tox(init, step):
    tox = """
        [base]
        deps = attrs
        [testenv]
        deps =
            {[base]deps}
            -r{toxinidir}/more.txt
            py{310,311}: new
            py27,pypy: old
            !lint: pytest==8.0
            cover: pytest-cov
        extras = fast
        setenv =
            MODE = quick
            HOME = {envtmpdir}
        [testenv:docs]
        deps = docutils
    """
    found = step({"tox.ini": tox, "more.txt": "more", "requirements-test.txt": "pytest==7.0"})
    assert found.image.pip == ("attrs", "more", "new", "pytest==8.0")
    assert (found.extras, found.env) == (("fast",), {"MODE": "quick"})
    assert "HOME=./.tox" in init.output


def test_tox_with_several_pythons_and_compiler_flags(init, step, monkeypatch):
    monkeypatch.setenv("MODE", "secret")
    tox = """
        [tox]
        envlist = py{310,311}, lint
        requires = a-plugin
        [testenv:py{310,311}]
        deps = fixtures
        setenv =
            CFLAGS = -DCHECKS
            MODE = {env:MODE:none}
            TOKEN = hidden by tox
    """
    found = step({"tox.ini": tox, "toxfile.py": "raise SystemExit('it ran')"})
    assert (found.image.pip, found.env) == (("fixtures", "pytest"), {"CFLAGS": "-DCHECKS", "MODE": "none"})
    assert "envlist: `3.10`" in init.output
    assert "`CFLAGS=-DCHECKS`: tox also compiles with it" in init.output


def test_tox_in_pyproject(step):
    tox = '[tool.tox]\nrequires = [\n  "a-plugin",\n]\n[tool.tox.env_run_base]\ndeps = ["attrs"]'
    assert step({"pyproject.toml": PYPROJECT + tox}).image.pip == ("attrs", "pytest")


def test_imports_inside_a_test(init, step):
    code = """
        @pytest.mark.parametrize("kind", ["frame"])
        def test_a(kind):
            if kind == "frame":
                import pandas
            try:
                import skimage, unknown
            finally:
                pass

        @unittest.skipIf(not is_installed("numba"), "")
        class TestB:
            def setUpClass(cls):
                import numba
    """
    found = step({"tests/test_a.py": code, "requirements-dev.txt": "scikit-image>=0.20\nits-package\nruff"})
    assert found.image.pip == ("pandas", "pytest", "scikit-image>=0.20")
    assert "It may be one of its-package\n" in init.output


def test_cibuildwheel(step):
    pyproject = """
        [dependency-groups]
        Unit_Tests = ["freezegun"]
        [tool.cibuildwheel]
        test-requires = "pytest 'attrs>=22' -r {project}/ci.txt"
        test-extras = "a,b"
        test-groups = ["unit-tests"]
        test-command = "pytest -v {project}/tests/unit -m 'not slow'"
        before-test = "pip install -U six && python make_data.py"
        environment = { STRICT = "1", CFLAGS = "-O1" }
    """
    files = {"ci.txt": "pytz", "make_data.py": "", "tests/unit/test_b.py": "import os\nos.environ['STRICT']"}
    found = step({"pyproject.toml": pyproject, **files})
    assert found.image.pip == ("attrs>=22", "freezegun", "pytest", "pytz", "six")
    assert (found.extras, found.args) == (("a", "b"), ("tests/unit", "-m", "not slow"))
    assert (found.prepare, found.env) == ("python make_data.py", {"STRICT": "1"})


def test_the_projects_own_command_runs_where_pytest_would_find_nothing(init):
    files = {"setup.py": "", "pyproject.toml": 'tool.cibuildwheel.test-command = "python {project}/check.py"'}
    found = init(files | {"check.py": "import numpy"}).steps["test"]
    assert (found.scripts["test-command"].run, found.image.pip) == ("python ./check.py", ("numpy",))


@pytest.mark.parametrize(
    ("line", "is_sdist"), [("from helper import x", True), ("from . import helper", True), ("import helper", False)]
)
def test_a_module_whose_helper_an_sdist_lacks_is_ignored_and_listed(init, step, line, is_sdist):
    found = step({"tests/test_b.py": line} | ({"PKG-INFO": ""} if is_sdist else {}))
    assert ("--ignore=tests/test_b.py" in found.args) == is_sdist
    assert "`import helper`" in init.output


def test_the_plugins_of_coverage_count_where_pytest_starts_it(step):
    files = {"pytest.ini": "[pytest]\naddopts = --cov", ".coveragerc": "[run]\nplugins = Cython.Coverage"}
    assert step(files | {"requirements/ci.txt": "cython==3.0.6"}).image.pip == ("cython==3.0.6", "pytest", "pytest-cov")


@pytest.mark.parametrize(
    ("code", "asked", "written"),
    [
        ("def pytest_collect_file(path, parent): pass", "pytest>=6", "pytest<9,>=6"),
        ("def pytest_collect_file(file_path, parent): pass", "pytest", "pytest"),
        ("class TestA:\n    def setup(self): pass", "pytest", "pytest<8"),
        ("pytest.warns(None)", "", "pytest<8"),
        ("pytest.warns(None)", "pytest==8.3", "pytest==8.3"),
    ],
)
def test_tests_that_use_what_pytest_has_removed_get_an_older_one(step, code, asked, written):
    assert step({"tests/conftest.py": code, "tests/requirements.txt": asked}).image.pip == (written,)


def test_undeclared_imports(step):
    code = "import numpy, six\nfrom torch.testing._internal import common_utils"
    files = {"tests/test_a.py": code, "tests/six.py": "", "p/__init__.py": "", "p/numpy.py": ""}
    assert step(files).image.pip == ("expecttest", "numpy", "pytest")


def test_an_sdist_gets_back_the_package_file_of_its_tests(step):
    found = step({"tests/test_b.py": "from .test_a import test_a", "PKG-INFO": ""})
    assert (found.args, found.prepare) == (("tests",), "touch -- tests/__init__.py")
