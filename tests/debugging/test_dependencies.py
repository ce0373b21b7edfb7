"""The run-time requirements of an editable package, against what `packaging` evaluates."""

import itertools

import pytest
from packaging.requirements import Requirement

from pipeline.debugging.dependencies import declared, with_extras

PYPROJECT = """\ufeff[project]
name = "My_Package"
dependencies = ["numpy>=2", "old; python_version < '3'"]
[project.optional-dependencies]
test = ["pytest", "windows; os_name == 'nt' or os_name == 'java'"]
Extra_Docs = ["sphinx[lint]; os_name == 'nt' or os_name == 'posix'"]
"""


def installed(lines, extras=("",)):
    requirements = map(Requirement, lines)
    return {r.name for r in requirements if not r.marker or any(r.marker.evaluate({"extra": e}) for e in extras)}


@pytest.mark.parametrize("extras", [c for n in range(3) for c in itertools.combinations(["test", "extra-docs"], n)])
def test_extras_select_what_they_would_in_a_wheel(tmp_path, extras):
    (tmp_path / "pyproject.toml").write_text(PYPROJECT, "utf-8", newline="\r\n")
    name, lines = declared(tmp_path, tmp_path)
    expected = {"numpy", *({"test": "pytest", "extra-docs": "sphinx"}[extra] for extra in extras)}
    assert installed(with_extras(name, lines, extras)) == installed(lines, ("", *extras)) == expected


def test_an_extra_that_names_the_package_itself_does_not_fetch_it():
    lines = ['my-package[b]; extra == "a"', 'my.package[a]; extra == "all"', 'six; extra == "b"', 'no; extra == "c"']
    assert installed(with_extras("My_Package", lines, ["all"])) == {"six"}
