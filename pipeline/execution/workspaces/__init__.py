"""A workspace, running commands in it, and the code and secrets that it is given."""
