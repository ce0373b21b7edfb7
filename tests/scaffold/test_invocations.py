import pytest

CASE = "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): pass"
FILES = {"setup.py": "", "tests/py/bind_test_a.py": CASE, "tests/py/b_test.py": CASE, "tests/slow/test_c.py": CASE}
DISCOVER = "python -m unittest discover -v --start-directory tests/py -p 'bind_test*.py'"


def workflow(*steps):
    listed = "".join(f"      - {step}\n" for step in steps)
    return {".github/workflows/ci.yml": f"jobs:\n  test:\n    runs-on: ubuntu-latest\n    steps:\n{listed}"}


@pytest.mark.parametrize(
    "place",
    [
        {"tox.ini": f"[testenv]\npassenv = A B\ncommands = {DISCOVER.replace('python', '{envpython}')} {{posargs}}"},
        {"Makefile": f"DIR = tests/py\ntest: build\n\t@{DISCOVER.replace('tests/py', '$(DIR)')}\n".encode()},
        workflow("run: pip install pytest", f"run: |\n          # Don't skip.\n          {DISCOVER} 2>&1 | tee log"),
    ],
)
def test_the_files_that_the_project_discovers_run_and_the_others_are_listed(init, place):
    args = init(FILES | place).steps["test"].args
    assert args == ("tests/py", "-o", "python_files=test_*.py *_test.py bind_test*.py")
    assert "test files: `tests/slow/test_c.py`" in init.output


def test_without_a_command_files_that_pytest_passes_over_are_listed(init):
    assert init(FILES).steps["test"].args == ("tests",)
    assert "test files: `tests/py/bind_test_a.py`" in init.output


def test_one_command_of_several_does_not_narrow_the_others(init):
    steps = workflow("run: pytest tests/slow -k one -m 'not gpu'", "run: pixi run pytest tests/py -m 'not gpu'")
    assert init(FILES | steps).steps["test"].args == ("tests/py", "tests/slow", "-m", "not gpu")


def test_an_option_whose_value_only_the_ci_knows_is_dropped(init):
    assert init(FILES | workflow("run: pytest -m ${{ matrix.mark }} tests/py -k $K")).steps["test"].args == (
        "tests/py",
    )


def test_tests_start_in_the_folder_where_the_project_starts_them(init):
    step = init(FILES | workflow("{ working-directory: tests, run: pytest slow }")).steps["test"]
    assert (step.workdir, step.args) == ("tests", ("slow",))


def test_a_script_runs_if_pytest_finds_nothing(init):
    step = init({"setup.py": "", "qa/run_tests.py": ""} | workflow("run: python qa/run_tests.py")).steps["test"]
    assert step.scripts["test-command"].run == "python qa/run_tests.py"


def test_a_script_beside_pytests_tests_is_listed(init):
    init(FILES | {"qa/run_tests.py": ""} | workflow("run: python qa/run_tests.py"))
    assert "`python qa/run_tests.py`" in init.output


def test_doctests_of_one_command_run(init):
    steps = workflow("run: pytest tests/slow", "run: pytest --doctest-modules pkg")
    assert init(FILES | steps | {"pkg/a.py": ""}).steps["test"].args == ("pkg", "tests/slow", "--doctest-modules")


def test_variables_that_the_tests_read(init):
    steps = workflow("{ env: { SLOW: 1, OTHER: 1, KEY: '${{ secrets.KEY }}' }, run: MODE=all pytest }")
    test = {"tests/test_d.py": "def test_d(): [os.getenv(name) for name in ('SLOW', 'MODE', 'KEY')]"}
    assert init(FILES | steps | test).steps["test"].env == {"SLOW": "1", "MODE": "all"}
    assert "`KEY`: its value varies" in init.output


@pytest.mark.parametrize(
    ("files", "listed"),
    [
        ({"tests/dist/test_d.py": CASE}, "tests/dist/test_d.py"),
        ({"tests/test_d.py": "def load_tests(loader, tests, pattern): pass"}, "tests/test_d.py: `load_tests`"),
        (workflow("run: ctest --test-dir build"), "`ctest --test-dir build`"),
    ],
)
def test_what_pytest_would_not_run_is_listed(init, files, listed):
    init(FILES | files)
    assert listed in init.output
