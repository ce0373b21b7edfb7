"""Replaying a recorded failure. A bundle may come from a stranger, so all that it says is checked or confined."""
