"""A stand-in for GitHub's scheduler and its own actions. Every `run` of the workflow is really run.

Each job has a fresh clone, an empty cache and only the artifacts that it downloads.
"""

import fnmatch
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from tests.ci.expressions import expand, github, value_of
from tests.support.projects import git

SERVER = "https://github.example.invalid"


@dataclass
class Job:
    folder: Path
    runner: object
    environment: str
    permissions: dict
    passed: bool = True
    log: str = ""
    outputs: dict = field(default_factory=dict)


class Rehearsal:
    def __init__(self, origin, folder, secrets=None, between_jobs=lambda: None, *, installs=False):
        """Only with `installs` does the first job run pip. Otherwise the jobs use this Python."""
        self.origin, self.folder, self.secrets, self.between_jobs = origin, folder, secrets or {}, between_jobs
        self.number, self.programs = 0, None if installs else Path(sys.executable).parent

    def start(self, ref, event="push", **details):
        """`ref` is a branch or a tag. For a pull request it is the head."""
        self.number += 1
        self.workflow = yaml.safe_load(git(self.origin, "show", f"{ref}:.github/workflows/pipeline.yml"))
        self.artifacts, self.needs, self.jobs = self.folder / f"artifacts-{self.number}", {}, {}
        self.artifacts.mkdir(parents=True)
        self.github = github(event, git(self.origin, "rev-parse", "--symbolic-full-name", ref), **details)
        self.github |= {"sha": git(self.origin, "rev-parse", f"{ref}^{{commit}}"), "run_id": self.number}
        if event == "pull_request":
            self.github["event"]["pull_request"]["head"]["sha"] = self.github["sha"]
        return self

    def run_all(self):
        """The result of each of the workflow's jobs."""
        return {name: self.run(name) for name in self.workflow["jobs"]}

    def logs(self):
        return "\n".join(f"== {name}\n{job.log[-3000:]}" for name, job in self.jobs.items() if not job.passed)

    def run(self, *names, only=None):
        """`only` is the one job of its matrix to run again. The others keep their results."""
        for name in names:
            job = self.workflow["jobs"][name]
            needs = [job["needs"]] if isinstance(job.get("needs"), str) else job.get("needs", [])
            needs = {need: self.needs[need] for need in needs}
            secrets = {} if "fork/" in str(self.github["event"]) else self.secrets
            context = {"github": self.github, "needs": needs, "secrets": secrets}
            if not self._holds(job, context, all(need["result"] == "success" for need in needs.values())):
                self.needs[name] = {"result": "skipped"}
                continue
            entries = value_of(job["strategy"]["matrix"]["include"], context) if "strategy" in job else [{}]
            assert 0 < len(entries) <= 256
            by_name = {entry.get("name", name): entry for entry in entries}
            for each in [only] if only in by_name else by_name:
                self._job(each, job, context | {"matrix": by_name[each]})
            ran = [self.jobs[each] for each in by_name]
            result = "success" if all(each.passed for each in ran) else "failure"
            self.needs[name] = {"result": result, "outputs": ran[0].outputs}
        return self.needs[name]["result"]

    def _holds(self, item, context, so_far):
        """Unless a condition asks for the status itself, GitHub adds that nothing before it has failed."""
        condition = item.get("if", True)
        if condition == "${{ failure() }}":
            return not so_far
        return (so_far or re.search(r"always\(|cancelled\(", str(condition))) and value_of(condition, context)

    def _job(self, name, definition, context):
        self.jobs[name] = job = Job(
            self.folder / f"{self.number}-{name}-{os.urandom(2).hex()}",
            value_of(definition["runs-on"], context),
            value_of(definition.get("environment", ""), context),
            definition["permissions"],
        )
        (job.folder / "temp").mkdir(parents=True)
        context |= {"runner": {"temp": str(job.folder / "temp"), "environment": "self-hosted"}, "steps": {}}
        for step in definition["steps"]:
            context["job"] = {"status": "success" if job.passed else "failure"}
            if not self._holds(step, context, job.passed):
                continue
            if "run" in step:
                job.passed &= self._shell(job, step, context)
            else:
                action = re.sub(r"\W", "_", step["uses"].removeprefix("actions/").partition("@")[0])
                result = getattr(self, action)(job, **_keywords(expand(step["with"], context)))
                job.passed &= result is not False
                context["steps"][step.get("id")] = {"outputs": result}
        job.outputs = expand(definition.get("outputs", {}), context)
        self.between_jobs()
        return job

    def _shell(self, job, step, context):
        if (installs := step["name"] == "Install nox-pipeline") and self.programs:
            return True
        (outputs := job.folder / "outputs").write_text("")
        env = {
            "PATH": f"{self.programs or Path(sys.executable).parent}:{os.environ['PATH']}",
            "GITHUB_PATH": str(job.folder / "path"),
            "GITHUB_SERVER_URL": SERVER,
            "PIPELINE_CACHE_DIR": str(job.folder / "empty-cache"),
            "RUNNER_TEMP": context["runner"]["temp"],
            "GITHUB_ACTIONS": "true",
            "GITHUB_RUN_ID": str(self.number),
            "GITHUB_OUTPUT": str(outputs),
            "GITHUB_STEP_SUMMARY": str(job.folder / "summary"),
        }
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
            cwd=job.folder / "clone",
            env=os.environ | env | expand(step.get("env", {}), context),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        job.log += done.stdout
        if installs and done.returncode == 0:
            self.programs = (job.folder / "path").read_text().strip()
        context["steps"][step.get("id")] = {
            "outputs": dict(line.split("=", 1) for line in outputs.read_text().splitlines()),
            "outcome": "failure" if done.returncode else "success",
        }
        return done.returncode == 0

    def checkout(self, job, fetch_depth="1", **_):
        git(job.folder, "init", "clone")
        git(clone := job.folder / "clone", "remote", "add", "origin", self.origin.as_uri())
        git(clone, "fetch", "origin", *([] if fetch_depth == "0" else [f"--depth={fetch_depth}", self.github["sha"]]))
        git(clone, "checkout", "--detach", self.github["sha"])

    def upload_artifact(self, job, name, path, **_):
        """As the real one, it drops hidden files, links and modes."""
        shutil.rmtree(target := self.artifacts / name, ignore_errors=True)
        top = Path(path) if Path(path).is_dir() else Path(path).parent
        for file in [Path(path), *Path(path).rglob("*")]:
            if file.is_file() and "/." not in f"/{file.relative_to(top)}":
                (target / file.relative_to(top)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target / file.relative_to(top))

    def download_artifact(self, job, path, name=None, pattern=None):
        """As the real one, it makes no folder for an artifact that is the only match."""
        start, _, choices = (name or pattern).removesuffix("}").partition("{")
        globs = [start + choice for choice in choices.split(",")]
        found = [each for glob in globs for each in fnmatch.filter(os.listdir(self.artifacts), glob)]
        for each in found:
            shutil.copytree(self.artifacts / each, Path(path, each) if found[1:] else Path(path))
        return bool(found or pattern)

    def cache_save(self, job, path, key):
        if os.path.exists(path):
            (entry := self.folder / "caches" / key.replace("/", "+")).mkdir(parents=True, exist_ok=True)
            subprocess.run(["cp", "-a", path, entry], check=True)

    def cache_restore(self, job, path, key, restore_keys=None):
        glob = key if restore_keys is None else f"{restore_keys}*"
        for entry in sorted(self.folder.glob(f"caches/{glob.replace('/', '+')}"))[-1:]:
            Path(path).parent.mkdir(exist_ok=True)
            subprocess.run(["cp", "-a", entry / Path(path).name, Path(path).parent], check=True)
            return {"cache-hit": "true" if entry.name == key.replace("/", "+") else "false"}


def _keywords(inputs):
    return {name.replace("-", "_"): value for name, value in inputs.items()}
