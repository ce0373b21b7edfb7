"""Small projects, and what a run of one left."""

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

DATED_CONFIG = """
[steps.build]
run = 'dpkg-query -W dated > $PIPELINE_OUT/version'
[image]
template = "Dockerfile.j2"
"""
DATED_FILES = {
    "Dockerfile.j2": r"""{% extends device_template %}{% block extra %}
RUN mkdir -p /tmp/dated/DEBIAN && cd /tmp \
 && printf 'Package: dated\nVersion: %s\nArchitecture: all\n' $(date +%s%N) >dated/DEBIAN/control \
 && dpkg-deb --build dated && dpkg --install dated.deb
{% endblock %}"""
}
"""Each build of this image gets a later version of a Debian package, as builds on different days do."""


def outcomes(steps):
    return {name: (step.status, step.remote) for name, step in steps.items() if name != "image"}


def logs(project):
    return "".join(file.read_text() for file in sorted((project.root / ".pipeline/runs/latest/logs").rglob("*.log")))
