"""A stand-in for GitHub's scheduler and its own actions. Every `run` of the workflow is really run.

Each job has a fresh clone, an empty cache and only the artifacts that it downloads.
"""

import fnmatch
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from tests.support.projects import git


def evaluate(expression, context):
    def translate(match):
        if match[0].startswith("'") or match[0].endswith("("):
            return match[0]
        return {"&&": " and ", "||": " or ", "!": " not ", "!=": "!="}.get(match[0]) or f"look({match[0]!r})"

    def look(path):
        value = context
        for key in path.split("."):
            value = value.get(key, "") if isinstance(value, dict) else ""
        return value

    functions = {"fromJSON": json.loads, "contains": lambda a, b: b in a, "always": lambda: True, "cancelled": bool}
    code = re.sub(r"'[^']*'|&&|\|\||!=?|[A-Za-z_][\w.-]*\(?", translate, expression)
    return eval(code.strip(), functions | {"look": look})


def expand(value, context):
    if isinstance(value, dict):
        return {key: expand(item, context) for key, item in value.items()}
    return re.sub(r"\$\{\{(.*?)\}\}", lambda match: str(evaluate(match[1], context)), str(value))


@dataclass
class Job:
    folder: Path
    passed: bool = True
    log: str = ""
    outputs: dict = field(default_factory=dict)


class Rehearsal:
    def __init__(self, origin, folder, secrets, between_jobs):
        self.origin, self.folder, self.secrets, self.between_jobs = origin, folder, secrets, between_jobs
        self.number, self.installed = 0, False

    def start(self, branch, base="", fork=False):
        """A push to the branch or, with `base`, a pull request."""
        self.number += 1
        self.workflow = yaml.safe_load(git(self.origin, "show", f"{branch}:.github/workflows/pipeline.yml"))
        self.artifacts, self.needs, self.jobs = self.folder / f"artifacts-{self.number}", {}, {}
        self.artifacts.mkdir(parents=True)
        self.github = {
            "sha": git(self.origin, "rev-parse", branch),
            "base_ref": base,
            "run_id": self.number,
            "run_attempt": 1,
            "repository": "owner/project",
            "event_name": "pull_request" if base else "push",
            "event": {"pull_request": {"head": {"repo": {"full_name": "fork/project" if fork else "owner/project"}}}},
        }

    def run(self, *names):
        for name in names:
            job = self.workflow["jobs"][name]
            context = {"github": self.github, "needs": self.needs, "secrets": self.secrets}
            needs = [job["needs"]] if isinstance(job.get("needs"), str) else job.get("needs", [])
            if not self._holds(job, context, all(self.needs[need]["result"] == "success" for need in needs)):
                self.needs[name] = {"result": "skipped"}
                continue
            entries = evaluate(job["strategy"]["matrix"]["include"][3:-2], context) if "strategy" in job else [{}]
            ran = [self._job(entry.get("name", name), job, context | {"matrix": entry}) for entry in entries]
            result = "success" if all(each.passed for each in ran) else "failure"
            self.needs[name] = {"result": result, "outputs": ran[0].outputs}
        return self.needs[name]["result"]

    def _holds(self, item, context, so_far):
        return evaluate(item["if"][3:-2], context) if "if" in item else so_far

    def _job(self, name, definition, context):
        self.jobs[name] = job = Job(self.folder / f"{self.number}-{name}-{os.urandom(2).hex()}")
        (job.folder / "temp").mkdir(parents=True)
        context |= {"runner": {"temp": str(job.folder / "temp")}, "steps": {}}
        for step in definition["steps"]:
            if not self._holds(step, context, job.passed):
                continue
            if "run" in step:
                job.passed &= self._shell(job, step, context)
            else:
                action = re.sub(r"\W", "_", step["uses"].removeprefix("actions/").partition("@")[0])
                job.passed &= getattr(self, action)(job, **_keywords(expand(step["with"], context))) is not False
        job.outputs = expand(definition.get("outputs", {}), context)
        self.between_jobs()
        return job

    def _shell(self, job, step, context):
        if step["name"].startswith("Install"):  # Once: the jobs share one Python.
            if self.installed:
                return True
            self.installed = True
        (outputs := job.folder / "outputs").write_text("")
        env = {
            "PATH": f"{self.folder / 'python/bin'}:{os.environ['PATH']}",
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
        context["steps"][step.get("id")] = {"outputs": dict(n.split("=", 1) for n in outputs.read_text().splitlines())}
        return done.returncode == 0

    def checkout(self, job, fetch_depth="1", **_):
        git(job.folder, "init", "clone")
        git(clone := job.folder / "clone", "remote", "add", "origin", self.origin.as_uri())
        git(clone, "fetch", "origin", *([] if fetch_depth == "0" else [f"--depth={fetch_depth}", self.github["sha"]]))
        git(clone, "checkout", "--detach", self.github["sha"])

    def setup_python(self, job, **_):
        if not (self.folder / "python").exists():
            subprocess.run([sys.executable, "-m", "venv", self.folder / "python"], check=True)

    def upload_artifact(self, job, name, path, **_):
        """As the real one, it drops hidden files, links and modes."""
        shutil.rmtree(target := self.artifacts / name, ignore_errors=True)
        top = Path(path) if Path(path).is_dir() else Path(path).parent
        for file in [Path(path), *Path(path).rglob("*")]:
            if file.is_file() and "/." not in f"/{file.relative_to(top)}":
                (target / file.relative_to(top)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target / file.relative_to(top))

    def download_artifact(self, job, path, name=None, pattern=None):
        found = fnmatch.filter(os.listdir(self.artifacts), name or pattern)
        for each in found:
            shutil.copytree(self.artifacts / each, Path(path) if name else Path(path, each))
        return bool(found or pattern)

    def cache_save(self, job, path, key):
        if os.path.exists(path):
            (entry := self.folder / "caches" / key.replace("/", "+")).mkdir(parents=True, exist_ok=True)
            subprocess.run(["cp", "-a", path, entry], check=True)

    def cache_restore(self, job, path, key, restore_keys):
        for entry in sorted(self.folder.glob(f"caches/{restore_keys.replace('/', '+')}*"))[-1:]:
            Path(path).parent.mkdir(exist_ok=True)
            subprocess.run(["cp", "-a", entry / Path(path).name, path], check=True)


def _keywords(inputs):
    return {name.replace("-", "_"): value for name, value in inputs.items()}
