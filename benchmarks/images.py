"""What it costs to add one Python package to an image that has torch.

python -m benchmarks.images [TORCH_VERSION]
"""

import io
import os
import statistics
import sys
import tempfile
from pathlib import Path

import docker

from benchmarks.harness import PIPELINE, measure, verdict
from pipeline.runtimes.debian import BOOTSTRAPPED
from tests.support.projects import Project


def main() -> None:
    engine = measure([*PIPELINE, "setup", "--bootstrap"]).output.splitlines()[-1].removeprefix("DOCKER_HOST=")
    api = docker.APIClient(engine, version="auto")
    # A base that no build has seen, so that the builder's cache has no layer for the first build.
    tags = [base := f"{BOOTSTRAPPED}-{os.urandom(4).hex()}"]
    list(api.build(fileobj=io.BytesIO(f"FROM {BOOTSTRAPPED}\nLABEL benchmark={base}".encode()), tag=base, rm=True))
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder, "project"), Path(folder, "cache"))

        def build(*more: str) -> float:
            pip = [f"torch=={(sys.argv[1:] or ['2.13.0'])[0]}", *more]
            project.write({"pipeline.toml": f'[image]\nbase = "{base}"\npip = {pip}'})
            seconds = measure([*PIPELINE, "run", "image-cpu"], project.root, project.env).seconds
            tags.append(project.run("image-cpu").step("image-cpu")["image"])
            return seconds

        try:
            first = build()
            added = statistics.median(map(build, ("tabulate", "six", "toml")))
        finally:
            for tag in reversed(tags):
                api.remove_image(tag)
    verdict("adding one package / the first build", f"{added:.1f} s / {first:.1f} s", added / first, at_most=0.1)


if __name__ == "__main__":
    main()
