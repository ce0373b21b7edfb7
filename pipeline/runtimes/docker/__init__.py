"""The container runtime. Only this package imports docker-py."""
