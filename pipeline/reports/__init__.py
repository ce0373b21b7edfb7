"""Showing a run: on the console, in GitHub Actions, and as JUnit XML or HTML."""
