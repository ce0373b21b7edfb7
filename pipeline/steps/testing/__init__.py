"""The `pytest`, `ctest` and `scripts` steps: running tests, sharding them, recording results and coverage."""
