"""Code that runs in the user's container, under another package name. Python 3.8, standard library only."""
