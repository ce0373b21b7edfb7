"""Carrying out a Plan: scheduling, the step cache and workspaces."""
