"""Reusing a step's result, from this machine or the remote cache."""
