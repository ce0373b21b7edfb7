import pytest

from pipeline.scaffold.commands import split


@pytest.mark.parametrize("command", [r"find . -exec rm {} \;", r'echo "a \" ; b"', "echo 'a && b\nc'", "echo a | cat"])
def test_only_a_separator_that_the_shell_would_see_ends_a_command(command):
    assert split(f"first && {command}; last\n# it's over\n") == ["first", command, "last"]


def test_a_dependency_group_that_pip_would_refuse_is_named(init):
    pyproject = '[dependency-groups]\ntests = ["six", { include-group = "gone" }]'
    init({"pyproject.toml": pyproject, "setup.py": "", "tests/test_a.py": ""})
    assert "Dependency group 'gone' not found" in (init.root / "pipeline.toml").read_text()
