"""launch.py KEY PROGRAM ARGV0 ARGUMENTS...: starts launcher.py as a module, so that its bytecode is kept."""

import os
import sys

if __name__ == "__main__":
    folder, package = os.path.split(os.path.dirname(__file__))
    sys.path.append(folder)
    # Python's own way out would add a tenth to the launcher's time.
    os._exit(__import__(f"{package}.launcher", fromlist=["main"]).main(sys.argv[1], sys.argv[2], sys.argv[3:]))
