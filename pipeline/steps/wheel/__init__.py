"""The `wheel` kind of step: building a wheel with the project's PEP 517 backend."""
