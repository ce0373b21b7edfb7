"""The `shell` kind of step, which is the default."""
