"""Runs the jobs of `pipeline matrix` through srun, stage by stage. Arguments go to `pipeline matrix`.

Start it at the top of a repository that all nodes can see. It tests the last commit, in a clone for each job.
"""

import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

OPTIONS = {"gpu": ["--gpus=1"]}
"""srun's options for each label of `runs-on`."""

Path(".pipeline").mkdir(exist_ok=True)
work = Path(tempfile.mkdtemp(prefix="slurm-", dir=".pipeline")).resolve()
plan = subprocess.run(["pipeline", "matrix", "--export", work / "plan", *sys.argv[1:]], stdout=subprocess.PIPE)
if plan.returncode:
    sys.exit(plan.returncode)
matrix = json.loads(plan.stdout)


def start(job):
    clone = work / "clones" / job["name"]  # Two jobs in one checkout would wait for each other.
    subprocess.run(["git", "clone", "--quiet", "--recurse-submodules", ".", clone], check=True)
    srun = ["srun", "--ntasks=1", f"--job-name={job['name']}", f"--chdir={clone}", f"--output={clone}.log"]
    srun += [option for label in job["runs-on"] for option in OPTIONS.get(label, [])]
    flags = [f"--durations={work}/plan/test-durations.json", f"--export={work}/jobs/{job['name']}"]
    flags += [f"--import={work}/jobs/{name}" for name in job["needs"]]
    return subprocess.Popen([*srun, *shlex.split(job["command"]), *flags])


def passes(stage):
    running = {job["name"]: start(job) for job in matrix[stage]}
    failed = [name for name, process in running.items() if process.wait()]
    for name in failed:
        print(f"{name} failed: see {work}/clones/{name}.log")
    return not failed


passed = all(map(passes, ["prepare", "build", "test", "finish"]))
report = ["pipeline", "report", work / "jobs", "--expect", work / "plan/matrix.json", "--output", work / "report"]
sys.exit(0 if subprocess.run(report).returncode == 0 and passed and passes("publish") else 1)
