"""GitHub Actions as the scheduler: its jobs, its workflow, and what passes between the jobs."""
