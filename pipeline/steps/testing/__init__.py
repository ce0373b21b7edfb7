"""Test steps: runners, sharding, accounting and coverage."""
