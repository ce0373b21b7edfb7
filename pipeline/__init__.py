"""Container pipelines for native ML packages, as nox sessions."""

from pipeline.sessions import register

__all__ = ["register"]
