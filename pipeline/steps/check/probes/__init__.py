"""The checks that run the package: what to probe, and what the outcomes mean."""
