from tests.execution.conftest import run  # noqa: F401
