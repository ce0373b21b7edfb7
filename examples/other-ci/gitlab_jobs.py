"""Prints a GitLab child pipeline, given the matrix.json that `pipeline matrix` wrote. JSON is valid YAML."""

import json
import sys
from pathlib import Path

CI = ".pipeline/ci"  # Artifacts must be inside the checkout, and no step sees this folder.
BEFORE_GATE = ["prepare", "build", "test", "finish"]


def gitlab_job(job, stage):
    export = f"{CI}/{'published' if stage == 'publish' else 'jobs'}/{job['name']}"
    imports = f" --import {CI}/jobs" if job["needs"] else ""
    tags = [label for label in job["runs-on"] if not label.startswith(("ubuntu-", "self-hosted"))]
    return {
        "stage": stage,
        **({"tags": tags} if tags else {}),  # GitLab's schema refuses an empty list.
        "dependencies": ["job plan", *(f"job {name}" for name in job["needs"])],
        "script": [f"{job['command']}{imports} --durations {CI}/plan/test-durations.json --export {export}"],
        "artifacts": {"when": "always", "paths": [export]},
    }


matrix = json.loads(Path(sys.argv[1]).read_text())
pipeline = {
    "stages": ["plan", *BEFORE_GATE, "gate", "publish"],
    "workflow": {"rules": [{"when": "always"}]},  # Without a rule, a merge request's child pipeline has no jobs.
    "job plan": {  # It hands the parent pipeline's plan to the other jobs.
        "stage": "plan",
        "needs": [{"pipeline": "$PARENT_PIPELINE_ID", "job": "plan"}],
        "script": [f"test -f {CI}/plan/matrix.json"],
        "artifacts": {"paths": [f"{CI}/plan"]},
    },
    "gate": {
        "stage": "gate",
        "when": "always",
        "script": [f"pipeline report {CI}/jobs --expect {CI}/plan/matrix.json --output {CI}/report"],
        "artifacts": {"when": "always", "paths": [f"{CI}/report"], "reports": {"junit": f"{CI}/report/junit.xml"}},
    },
}
for stage in [*BEFORE_GATE, "publish"]:
    pipeline |= {f"job {job['name']}": gitlab_job(job, stage) for job in matrix[stage]}
print(json.dumps(pipeline, indent=2))
