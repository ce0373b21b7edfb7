"""pipeline.toml: its typed model, and reading it."""
