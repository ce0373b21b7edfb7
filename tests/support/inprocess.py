"""The command without a process of its own, for the many small cases that need no engine."""

import io
import os
from contextlib import chdir, redirect_stderr, redirect_stdout
from unittest import mock

from pipeline import cli


def call(project, *arguments, expect=0, env=None):
    """Both streams as one text."""
    code, text = _call(project, arguments, env)
    assert code == expect, f"exit code {code}:\n{text}"
    assert expect == 70 or "a bug in nox-pipeline" not in text, text
    return text


def exit_code(project, *arguments):
    code, text = _call(project, arguments, None)
    assert "a bug in nox-pipeline" not in text, text
    return code


def _call(project, arguments, env):
    output = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
    environment = mock.patch.dict(os.environ, project.env | (env or {}))
    with chdir(project.root), environment, redirect_stdout(output), redirect_stderr(output):
        try:
            code = cli.main(list(map(str, arguments)))
        except SystemExit as ended:
            code = ended.code
    return code, output.buffer.getvalue().decode()
