"""`pipeline init`: reads what a project says about its build and tests, and drafts a pipeline.toml from it.

None of the project's code runs. `draft.py` is the place to start reading.
"""
