from pipeline.steps.context import AGENT


def run(context):
    context.call(["sh", f"{AGENT}/count.sh", context.inputs.settings.file])
    context.findings.summary = "counted"
