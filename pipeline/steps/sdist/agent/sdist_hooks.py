"""Calls one sdist hook of a PEP 517 build backend, in the package's folder, and writes its answer as JSON."""

import functools
import importlib
import json
import os
import sys


def main() -> None:
    hook, folder, answer_file, request = *sys.argv[1:4], json.loads(sys.argv[4])
    sys.argv[1:], sys.path[:1] = [], map(os.path.abspath, request["backend-path"])
    module, _, attributes = request["backend"].partition(":")
    backend = functools.reduce(getattr, filter(None, attributes.split(".")), importlib.import_module(module))
    settings = {key: values if values[1:] else values[0] for key, values in request["settings"].items() if values}
    if hook == "requires":
        answer = list(getattr(backend, "get_requires_for_build_sdist", lambda settings: [])(settings or None))
    else:
        answer = [backend.build_sdist(folder, settings or None)]
    with open(answer_file, "w") as file:
        json.dump(answer, file)


if __name__ == "__main__":
    main()
