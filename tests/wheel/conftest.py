from tests.execution.conftest import run

__all__ = ["run"]
