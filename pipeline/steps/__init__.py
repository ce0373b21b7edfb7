"""The kinds of step. Each package has the keys of its kinds in `settings.py`, and the code that runs them."""
