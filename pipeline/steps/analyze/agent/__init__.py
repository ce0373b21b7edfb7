"""Code that runs in the container, and for `pipeline analyze` in a process of its own."""
