"""Running in GitHub Actions: writing the workflow, planning its jobs, and merging their results."""
