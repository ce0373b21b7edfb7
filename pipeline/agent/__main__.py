"""`python -m <this package> MODULE FUNCTION` calls the function in the workspace, with scratch/spec.json's data."""

import importlib
import json
import os
import subprocess
import sys

from .git import GitError

function = getattr(importlib.import_module(f".{sys.argv[1]}", __package__), sys.argv[2])
os.chdir("..")
with open("scratch/spec.json", encoding="utf-8") as file:
    spec = json.load(file)
try:
    function(spec)
except subprocess.CalledProcessError:
    sys.exit(1)  # The command has already printed its error.
except (GitError, OSError) as error:
    sys.exit(f"error: {error}")
