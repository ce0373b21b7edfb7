"""Container pipelines for native ML packages, as nox sessions."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pipeline.sessions import register

__all__ = ["register"]


def __getattr__(name: str) -> object:
    """Only a noxfile needs `register`, so a command does not wait for its imports."""
    if name != "register":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pipeline.sessions import register

    return register
