"""What each task does: a built-in stage, a step, a release, and the shell that may follow."""
