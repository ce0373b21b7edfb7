"""The data that flows through a run: configuration, plan, step inputs and record."""
