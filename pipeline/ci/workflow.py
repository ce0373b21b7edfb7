"""Rendering the GitHub Actions workflow. It names no step and no target: the plan job finds those."""

import json
import shlex
from pathlib import Path

import jinja2

from pipeline.ci.plan_job import job_flags, targets
from pipeline.ci.repository import NOXFILE, locate
from pipeline.common.errors import ConfigError
from pipeline.common.locations import DATA
from pipeline.model.project import CONFIG, Project

DEFAULT_FILE = Path(".github/workflows/pipeline.yml")
MARK = "# Written by `pipeline workflow"


def render(project: Project) -> str:
    config, layout = project.config, locate(project)
    targets(project)
    if layout.noxfile is None:
        raise ConfigError(f"the workflow runs nox, but there is no {NOXFILE} in or above {project.root}")
    own = Path(layout.prefix, project.file)
    registry = job_flags(project).registry
    jinja = jinja2.Environment(
        loader=jinja2.FileSystemLoader(DATA / "templates"),
        variable_start_string="<<",  # GitHub has expressions in braces too.
        variable_end_string=">>",
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    jinja.filters["text"] = _text
    return jinja.get_template("workflow.yml.j2").render(
        ci=config.ci,
        mark=MARK + ("`" if own == Path(CONFIG) else f" --config {_one_line(shlex.quote(str(own)))}`"),
        nox=_one_line(shlex.join(layout.nox)),
        registry=registry,
        is_githubs_registry=bool(registry and registry.startswith("ghcr.io/")),
        secrets=sorted({name for step in config.steps.values() for name in step.secrets}),
        secret_files=sorted({name for step in config.steps.values() for name in step.secret_files}),
    )


def _one_line(text: str) -> str:
    if "${{" in text or not text.isprintable():
        raise ConfigError(f"{text!r} cannot be written to a workflow: GitHub would not read it as plain text")
    return text


def _text(value: str | tuple[str, ...]) -> str:
    """Quote a value for YAML. Any JSON value is valid YAML."""
    return _one_line(json.dumps(value, ensure_ascii=False))
