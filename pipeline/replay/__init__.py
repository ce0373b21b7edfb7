"""Replaying a recorded failure. A bundle may come from a stranger, so it is validated and gets no permissions."""
