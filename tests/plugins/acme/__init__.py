"""A plug-in with a kind of step, a device, a runtime and a check."""
