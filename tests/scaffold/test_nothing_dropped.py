"""`init` leaves out no test that plain pytest would run, and no file that the build could read."""

import pytest

TEST = "def test_it(): pass"
SETUP = {"setup.py": "from setuptools import setup\nsetup(name='demo')"}


def test_tests_beside_the_usual_folder_run_too(init):
    paths = ["integration/test_c.py", "test_top.py", "tests/test_a.py", "tests_gpu/test_d.py"]
    assert init(SETUP | dict.fromkeys(paths, TEST)).steps["test"].args == (*paths[:2], "tests", paths[3])


def test_a_package_may_be_named_like_a_folder_of_examples(init):
    assert init(SETUP | {"src/demo/tests/test_a.py": TEST}).steps["test"].args == ("src/demo/tests",)


def test_tests_that_are_left_out_are_listed(init):
    assert init(SETUP | {"tests/test_a.py": TEST, "extern/z/tests/test_b.py": TEST}).steps["test"].args == ("tests",)
    assert "`extern/z/tests`: no step runs these" in init.output


def test_doctests_of_the_package_run_where_the_project_asks_for_them(init):
    files = {"pytest.ini": "[pytest]\naddopts = --doctest-modules", "lib/__init__.py": "", "lib/sub/__init__.py": ""}
    assert init(SETUP | files | {"tests/test_a.py": TEST}).steps["test"].args == ("lib", "tests")


@pytest.mark.parametrize(
    ("backend", "files", "kept"),
    [
        ("hatchling.build", {}, True),
        ("scikit_build_core.build", {"CMakeLists.txt": "file(GLOB_RECURSE S *.json)"}, True),
        ("scikit_build_core.build", {"CMakeLists.txt": 'file(GLOB_RECURSE S "${CMAKE_SOURCE_DIR}/*.json")'}, True),
        ("scikit_build_core.build", {"CMakeLists.txt": "file(GLOB_RECURSE S src/*.c)"}, False),
        ("setuptools.build_meta", {"setup.py": "glob('**/*.json', recursive=True)"}, True),
        ("setuptools.build_meta", {"demo/x.c": '#include "../docs/hooks.h"'}, True),
    ],
)
def test_docs_stay_among_the_inputs_where_the_build_could_reach_them(init, backend, files, kept):
    pyproject = f'[build-system]\nrequires = []\nbuild-backend = "{backend}"\n[project]\nname = "demo"'
    inputs = init({"pyproject.toml": pyproject, "docs/schema.json": "", **files}).steps["build"].inputs
    assert ("!docs" not in inputs) == kept
