"""Runs a command with its output on standard error, and prints its exit code, seconds and peak megabytes.

It is a program of its own, because Linux counts a parent's peak memory into that of a child.
"""

import resource
import subprocess
import sys
import time

COMMAND = [sys.executable, "-I", "-S", __file__]

if __name__ == "__main__":
    began = time.perf_counter()
    code = subprocess.call(sys.argv[1:], stdout=sys.stderr)
    print(code, time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
