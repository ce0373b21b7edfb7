"""A project of two steps, and what a run of it left."""

CONFIG = """
[steps.build]
inputs = ["value"]
run = 'cp value $PIPELINE_OUT/; chmod +x $PIPELINE_OUT/value; ln -s value $PIPELINE_OUT/link'

[steps.use]
inputs = []
needs = ["build"]
run = 'cat $PIPELINE_STEP_BUILD/link $PIPELINE_STEP_BUILD/value > $PIPELINE_OUT/twice'
"""
FILES = {"value": "1"}


def outcomes(steps):
    return {name: (step.status, step.remote) for name, step in steps.items() if name != "image"}


def logs(project):
    return "".join(file.read_text() for file in sorted((project.root / ".pipeline/runs/latest/logs").rglob("*.log")))
