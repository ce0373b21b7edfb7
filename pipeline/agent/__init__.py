"""Our code in the user's container. It uses only the standard library of Python 3.8, and has another name there."""
