"""The run-time checks. Each consists of probes: imports, assertions or programs run on the installed package."""
