"""Which Python the host runtime takes. Scripts stand in for the interpreters."""

import pytest

from pipeline.common.errors import MachineError
from pipeline.runtimes.host import _python


def test_a_free_threaded_python_is_taken_exactly_when_it_is_asked_for(tmp_path, monkeypatch):
    def install(name, abiflags):
        (tmp_path / name).write_text(f"#!/bin/sh\necho {abiflags}")
        (tmp_path / name).chmod(0o755)
        return str(tmp_path / name)

    monkeypatch.setenv("PATH", str(tmp_path))
    plain = install("python3.99", "")
    with pytest.raises(MachineError, match=r"needs Python 3\.99\.1t"):
        _python("3.99.1t")
    free_threaded = install("python3.99t", "t")
    assert [*map(_python, ("3.99", "3.99.1", "3.99t", "3.99.1t"))] == [plain, plain, free_threaded, free_threaded]
    install("python3.99", "t")  # As in a conda environment.
    with pytest.raises(MachineError, match=r"needs Python 3\.99,"):
        _python("3.99")
