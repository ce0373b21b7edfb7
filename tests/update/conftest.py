import sys

import pytest

from pipeline.model.record import BuiltImage
from pipeline.runtimes.host import HostRuntime


@pytest.fixture(autouse=True)
def _no_image(monkeypatch):
    """Steps run in the tests' own Python."""
    monkeypatch.setattr(HostRuntime, "image", lambda *_, **__: (BuiltImage(tag="", id=sys.prefix, base=""), False))
