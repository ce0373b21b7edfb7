"""Tests inside the package, wheels that lack a part of it, and the words for a failed collection."""

import pytest

from tests.testing.suites import WHEEL_STEP


def wheel_of(*files, root=""):
    """A step whose wheel holds these files, and `lib/built.py`, which like an extension has no source."""
    start, end = WHEEL_STEP.index("    for path in"), WHEEL_STEP.index('    wheel.writestr("lib-1.dist-info/METADATA"')
    lines = [f"    wheel.write({root + file!r}, {file!r})\n" for file in files]
    lines += ['    wheel.writestr("lib/built.py", "")\n'] * ("lib/__init__.py" in files)
    return 'install = ["build"]\nworkers = 1' + WHEEL_STEP[:start] + "".join(lines) + WHEEL_STEP[end:]


CHECK = """
import lib.sub.core
def test_origins(beside):
    for module in (lib, lib.built, lib.sub, lib.sub.core):
        assert "site-packages" in module.__file__
    assert "site-packages" not in __file__ + beside
    assert "@pytest_ar" in globals()
"""
PRODUCT = {"lib/__init__.py": "from . import built", "lib/sub/__init__.py": "", "lib/sub/core.py": "ONE = 1"}
TESTS = {
    "lib/conftest.py": "import pytest\n@pytest.fixture\ndef beside(): return __file__",
    "lib/check_top.py": CHECK,
    "lib/sub/check_core.py": "from ..check_top import test_origins\nfrom .core import ONE",
    "lib/tests/__init__.py": "",
    "lib/tests/helper.py": "",
    "lib/tests/check_a.py": "from . import helper\nassert 'site-packages' not in helper.__file__" + CHECK,
    "lib/checks/__init__.py": "",
    "lib/checks/check_b.py": CHECK,
    "lib/loose/check_c.py": CHECK,
}


@pytest.mark.slow
@pytest.mark.each_engine
@pytest.mark.parametrize("mode", ["prepend", "append", "importlib"])
@pytest.mark.parametrize("root", ["", "src/"])
@pytest.mark.parametrize("shipped", [False, True])
def test_tests_come_from_the_source_and_the_product_from_the_wheel(suite, mode, root, shipped):
    files = {root + name: text for name, text in (PRODUCT | TESTS).items()}
    files["pytest.ini"] = f"[pytest]\npython_files = check_*.py\naddopts = --import-mode={mode}"
    run = suite(files, f'args = ["{root}lib"]\n' + wheel_of(*PRODUCT, *(TESTS if shipped else ()), root=root)).run()
    assert (run.code, run.step.findings.summary) == (0, "5 passed"), run.output


@pytest.mark.slow
def test_collecting_every_module_and_its_doctests_still_tests_the_wheel(suite):
    core = '"""\n>>> "site-packages" in __file__\nTrue\n"""\ndef test_inline(): assert "site-packages" in __file__'
    files = PRODUCT | {"lib/sub/core.py": core, "pytest.ini": "[pytest]\npython_files = *.py"}
    run = suite(files, 'args = ["--doctest-modules", "lib"]\n' + wheel_of(*PRODUCT)).run()
    assert (run.code, run.step.findings.summary) == (0, "2 passed"), run.output


IMPORTS = "import lib\ndef test(): pass"
OWN_PATH = """
import subprocess, sys
def test(): subprocess.run([sys.executable, "-c", "import lib"], check=True, env={"PYTHONPATH": "tests"})
"""


@pytest.mark.parametrize(
    ("lacking", "test"),
    [
        ("kernels", IMPORTS),
        ("kernels", "import kernels\n" + IMPORTS),
        ("lib.test_utils", IMPORTS),
        ("lib.tests", IMPORTS),
        ("lib.utils", OWN_PATH),
    ],
    ids=["second-package", "imported-already", "named-like-a-test", "test-package", "subprocess"],
)
@pytest.mark.slow
def test_what_a_wheels_module_imports_has_to_be_in_a_wheel(suite, lacking, test):
    files = {"lib/__init__.py": f"import {lacking}", f"{lacking.replace('.', '/')}/__init__.py": ""}
    run = suite(files | {"tests/test_a.py": test}, wheel_of("lib/__init__.py")).run()
    assert run.code == 1
    assert f"'{lacking}' is in the source tree, but not in the installed wheel, whose module lib imports" in run.output


@pytest.mark.slow
@pytest.mark.each_engine
def test_the_wheel_sees_no_source_module_even_after_a_test_has_loaded_it(suite):
    lib = """
import importlib, pickle, warnings
warnings.warn("old", stacklevel=2)
def optional():
    try:
        import extra
    except ImportError:
        return "absent"
def late():
    from kernels.fast import ONE
def by_name(): importlib.import_module("other.part")
def load(data): return pickle.loads(data)
"""
    test = """
import pickle, pytest, extra, kernels.fast
with pytest.warns(UserWarning) as warned:
    import lib
def test():
    assert warned[0].filename == __file__
    assert lib.optional() == "absent"
    assert lib.load(pickle.dumps(extra.Own)) is extra.Own
    for function, name in ((lib.late, "kernels.fast"), (lib.by_name, "other")):
        with pytest.raises(ImportError, match=f"'{name}' is in the source tree, but not in the installed wheel"):
            function()
"""
    files = {"lib/__init__.py": lib, "extra.py": "class Own: pass", "kernels/fast.py": "ONE = 1", "other/part.py": ""}
    run = suite(files | {"tests/test_a.py": test}, wheel_of("lib/__init__.py")).run()
    assert (run.code, run.step.findings.summary) == (0, "1 passed"), run.output


@pytest.mark.slow
@pytest.mark.each_engine
def test_an_empty_wheel_of_another_name_fails(suite):
    files = {"other/__init__.py": "", "tests/helper.py": "", "tests/test_a.py": "import helper, other"}
    reason = suite(files, wheel_of()).run().step.reason
    assert "'other' is in the source tree, but not in the installed wheel" in reason
    assert "`pip`" not in reason


@pytest.mark.slow
def test_tests_may_import_the_projects_tools_also_through_the_wheel(suite):
    files = {
        "lib/__init__.py": "import importlib\ndef load(name): return importlib.import_module(name)",
        "tools/__init__.py": "",
        "plugin.py": "",
        "tests/test_a.py": "import lib, tools\ndef test(): lib.load('plugin')",
    }
    project = suite(files, wheel_of("lib/__init__.py"))
    assert project.run().code == 0
    assert not list(project.project.root.glob(".pipeline/**/site-packages/nox_pipeline.pth"))


ADD = (
    "ModuleNotFoundError: No module named 'nowhere'. Add the package that provides it to `pip` under [steps.test.image]"
)


@pytest.mark.parametrize(
    ("files", "code", "words"),
    [
        ({"test_a.py": "import nowhere", "test_b.py": "import nowhere"}, 1, f"in test_a.py and 1 more: {ADD}"),
        ({"conftest.py": "import nowhere"}, 1, f"collection error in conftest.py: {ADD}"),
        ({"deep/conftest.py": "1 / 0"}, 1, "in deep/conftest.py: ZeroDivisionError: division by zero"),
        ({"pytest.ini": "[pytest]\naddopts = -p nowhere"}, 1, f"pytest could not start: {ADD}"),
        ({"pytest.ini": "[pytest]\naddopts = --cov"}, 2, "--cov. If a plugin provides that, add the plugin to `pip`"),
        ({"conftest.py": "def pytest_configure(gone): pass"}, 1, "{'gone'} are declared in the hookimpl"),
        ({"conftest.py": "def pytest_configure(): raise KeyError(7)"}, 1, "could not start: KeyError: 7"),
        ({"src/mine/__init__.py": "", "test_a.py": "import mine"}, 1, "'mine'. That module is the project's own"),
    ],
    ids=["module", "conftest", "deep-conftest", "plugin", "option", "hook", "configure", "own"],
)
@pytest.mark.slow
def test_the_closing_lines_name_what_stopped_the_collection(suite, files, code, words):
    run = suite(files, "workers = 1").run()
    closing = run.output.rpartition("\nimage-cpu ")[2]
    assert run.code == code, run.output
    assert words in closing
    assert "no tests" not in closing or code == 2


@pytest.mark.slow
@pytest.mark.parametrize("version", ["7.0.1", "8.3.4"])
def test_older_versions_of_pytest(suite, version):
    image = f'image.pip = ["pytest=={version}"]\n'
    files = {f"src/{name}": text for name, text in (PRODUCT | TESTS).items()}
    files["pytest.ini"] = "[pytest]\npython_files = check_*.py\ntestpaths = src/lib"
    project = suite(files, image + wheel_of(*PRODUCT, *TESTS, root="src/"))
    for mode in ("prepend", "importlib"):
        run = project.run(f"--import-mode={mode}")
        assert (run.code, run.step.findings.summary) == (0, "5 passed"), run.output
    assert f"pytest could not start: {ADD}" in project.run("-p", "nowhere").step.reason
    project.project.write({"conftest.py": "import nowhere"})
    assert f"collection error in conftest.py: {ADD}" in project.run().step.reason


@pytest.mark.slow
def test_pytest_6_and_a_test_that_is_defined_outside_the_project(suite):
    files = {"test_a.py": "import platform\nclass TestA:\n    test_it = staticmethod(platform.system)"}
    run = suite(files, 'image.pip = ["pytest==6.2.5"]\n').run()
    assert (run.code, run.step.findings.summary) == (0, "1 passed"), run.output
