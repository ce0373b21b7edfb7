"""Record the fixtures with a released program: `python -m tests.released.record CHECKOUT`."""

import argparse
import json
import os
import shutil
import subprocess
import tarfile
import tomllib
import zipfile
from pathlib import Path

from tests.released import sample, variety

SCRATCH = Path("/tmp/project")
"""The stored files hold this path, so it says nothing about the machine."""

READ_BY_PLANNING = ("pipeline.toml", "patches/**/*", ".upstream-pin", "base-ops.txt", "expected-deps.yaml")

LIST_FLAGS = """
import argparse, json
from pipeline.cli import build_parser

def walk(parser, words):
    flags = {}
    yield " ".join(words), flags
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield from walk(command, [*words, name])
        elif not action.option_strings:
            yield from ((" ".join([*words, choice]), flags) for choice in action.choices or ())
        elif action.dest != "help":
            values = [] if action.nargs == 0 else list(action.choices or [action.metavar or action.dest.upper()])
            flags |= dict.fromkeys(action.option_strings, values)

print(json.dumps(dict(walk(build_parser(), []))))
"""

LIST_HASHES = """
import json, pathlib
from pipeline.common.locations import cache_folder
from pipeline.model.flags import Flags
from pipeline.planning import lockfile
from pipeline.planning.definitions import define
from pipeline.planning.facts import plan_project
from pipeline.planning.loading import load
from pipeline.storage.store import Store

project = load(pathlib.Path.cwd())
sessions = [*(f"{name}-{target}" for target in project.config.targets for name in ("image", "ci")), "publish"]
plan = plan_project(project, sessions, Flags(), Store(cache_folder()), print)
images = {key: lockfile.image_request(recipe) for key, recipe in plan.images.items()}
print(json.dumps({"images": images, "jobs": {str(j.id): define(plan, j).parts() for j in plan.jobs if not j.skip}}))
"""


class Recorder:
    def __init__(self, checkout, output):
        self.checkout, self.output, self.root = checkout, output, SCRATCH / "greeter"

    def python(self, *words, cwd=None, expect=0, env=None):
        command = [self.checkout / ".venv/bin/python", "-P", *words]
        env = os.environ | {"PIPELINE_CACHE_DIR": str(SCRATCH / "cache")} | (env or {})
        done = subprocess.run(command, cwd=cwd or self.root, env=env, capture_output=True, text=True)
        assert expect in (None, done.returncode), f"{words}: exit code {done.returncode}\n{done.stdout}{done.stderr}"
        return done

    def pipeline(self, *words, **options):
        return self.python("-m", "pipeline", *words, **options)

    def keep(self, path, name):
        (self.output / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if path.is_dir() else shutil.copyfile)(path, self.output / name)

    def keep_json(self, value, name):
        sample.write(self.output, {name: json.dumps(value, indent=1) + "\n"})

    def run(self, name, *words, **options):
        self.pipeline("run", *words, **options)
        for part in (self.root / ".pipeline/runs/latest").iterdir():
            if part.name in ("run.json", "plan.json", "results"):
                self.keep(part, f"runs/{name}/{part.name}")

    def lock(self):
        """Afterwards both the branch and the dependency have something newer than what is locked."""
        sample.commit_upstream(self.root, 1)
        pinned = sample.PYPROJECT.replace('"six"', f'"six=={sample.LOCKED_SIX}"')
        sample.commit(self.root, sample.FILES | {"pyproject.toml": pinned})
        self.pipeline("lock")
        self.keep(self.root / "pipeline.lock", "pipeline.lock")
        shutil.rmtree(SCRATCH)
        sample.create(self.root, (self.output / "pipeline.lock").read_text())

    def passed_runs(self):
        self.run("passed", "ci-cpu", "--locked", "--export", SCRATCH / "export")
        self.keep(SCRATCH / "export/results.tar", "results.tar")
        self.pipeline("report", "--output", SCRATCH / "report")
        self.keep(durations := SCRATCH / "report/test-durations.json", "test-durations.json")
        self.pipeline("matrix", "--locked", "--durations", durations, "--export", SCRATCH / "matrix")
        self.keep(SCRATCH / "matrix", "matrix")
        matrix = json.loads((SCRATCH / "matrix/matrix.json").read_text())
        for job in matrix["build"] + matrix["test"]:
            words = [word for word in job["command"].split()[2:] if word != "--"]
            self.run(f"jobs/{job['name']}", *words, "--durations", SCRATCH / "matrix/test-durations.json")

    def check(self):
        with tarfile.open(self.output / "results.tar") as archive:
            (member,) = (member for member in archive if member.name.endswith(".whl"))
            (SCRATCH / Path(member.name).name).write_bytes(archive.extractfile(member).read())
        words = ["check", Path(member.name).name, "--static", "--json", "--require-file", "missing.txt"]
        self.keep_json(json.loads(self.pipeline(*words, cwd=SCRATCH, expect=1).stdout), "check.json")

    def failed_run(self):
        """A bundle holds the wheel's dependencies. So here it depends on a wheel of ours, which no index has."""
        (links := SCRATCH / "links").mkdir()
        with zipfile.ZipFile(links / "greeter_helper-1.0-py3-none-any.whl", "w") as wheel:
            info = "greeter_helper-1.0.dist-info"
            wheel.writestr("greeter_helper.py", "")
            wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: greeter-helper\nVersion: 1.0\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
        edits = {
            "pyproject.toml": sample.PYPROJECT.replace('"six"', '"greeter-helper"'),
            "greeter/__init__.py": "import greeter_helper\n" + sample.FILES["greeter/__init__.py"],
        }
        sample.write(self.root, edits)
        (self.root / "pipeline.lock").unlink()
        commit = json.loads((self.output / "pipeline.lock").read_text())["sources"]["words"]["commit"]
        words = ["test-cpu", "--set", "factor=3", "--pin", f"words={commit}"]
        self.run("failed", *words, expect=1, env={"PIP_FIND_LINKS": str(links)})
        self.keep(self.root / ".pipeline/runs/latest/repro.tar.gz", "repro.tar.gz")

    def release(self):
        shutil.rmtree(self.root)
        sample.commit(self.root, sample.FILES | {"pipeline.toml": sample.RELEASE})
        commit = json.loads((self.output / "pipeline.lock").read_text())["sources"]["words"]["commit"]
        self.pipeline("run", "ci-cpu", "--pin", f"words={commit}", "--export", SCRATCH / "release")
        self.keep(SCRATCH / "release/results.tar", "release/results.tar")
        self.pipeline("run", "publish", "--import", SCRATCH / "release")
        self.keep(self.root / ".pipeline/out/publish/manifest.json", "release/manifest.json")
        sample.write(self.root, {"noxfile.py": sample.NOXFILE})
        self.pipeline("workflow")
        self.keep(self.root / ".github/workflows/pipeline.yml", "release/workflow.yml")

    def hashes(self):
        """What a lock and an export would hold of `variety`, whose images and steps are too many to build."""
        sample.commit(root := SCRATCH / "variety", variety.FILES)
        self.keep_json(json.loads(self.python("-c", LIST_HASHES, cwd=root).stdout), "hashes.json")

    def configurations(self):
        for example in (file.parent for file in self.checkout.glob("examples/*/pipeline.toml")):
            for file in (file for pattern in READ_BY_PLANNING for file in example.glob(pattern) if file.is_file()):
                self.keep(file, f"configurations/{example.name}/{file.relative_to(example)}")
        sample.write(adopted := SCRATCH / "adopted", {n: t for n, t in sample.FILES.items() if n != "pipeline.toml"})
        self.pipeline("init", cwd=adopted)
        self.keep(adopted / "pipeline.toml", "configurations/init/pipeline.toml")
        for folder in (self.output / "configurations").iterdir():
            self.plans(shutil.copytree(folder, SCRATCH / "configurations" / folder.name))

    def plans(self, root):
        """What --dry-run prints for every session that applies, and what `nox -l` lists."""
        config = tomllib.loads((root / "pipeline.toml").read_text())
        others = [name for name, step in config["steps"].items() if not step.get("default", True)]
        targets = config.get("targets", ["cpu"])
        sessions = [f"{name}-{target}" for target in targets for name in ("image", "ci", *others)]
        sessions = [
            session
            for session in sessions
            if session.startswith(("image-", "ci-"))
            or self.pipeline("run", session, "--dry-run", cwd=root, expect=None).returncode == 0
        ]
        plan = self.pipeline("run", *sessions, "--dry-run", cwd=root).stdout.replace(str(root), "PROJECT")
        sample.write(self.output, {f"plans/{root.name}.txt": plan})
        sample.write(root, {"tools/noxfile.py": sample.NOXFILE})
        listed = self.python("-m", "nox", "-f", "tools/noxfile.py", "-l", cwd=root).stdout
        sample.write(self.output, {f"sessions/{root.name}.txt": "\n".join(sample.sessions(listed)) + "\n"})

    def flags(self):
        commands = json.loads(self.python("-c", LIST_FLAGS).stdout)
        lines = [f" {json.dumps(name)}: {json.dumps(flags)}" for name, flags in commands.items() if name]
        sample.write(self.output, {"commands.json": "{\n" + ",\n".join(lines) + "\n}\n"})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a checkout of the release, installed in its own .venv")
    checkout = parser.parse_args().checkout.resolve()
    commit = subprocess.check_output(["git", "rev-parse", "--short=7", "HEAD"], cwd=checkout, text=True).strip()
    if SCRATCH.exists() or (output := Path(__file__).parent / commit).exists():
        parser.error(f"remove {SCRATCH} and tests/released/{commit} first")
    recorder = Recorder(checkout, output)
    recorder.lock()
    recorder.passed_runs()
    recorder.check()
    recorder.failed_run()
    recorder.release()
    recorder.hashes()
    recorder.configurations()
    recorder.flags()
    shutil.rmtree(SCRATCH)


if __name__ == "__main__":
    main()
