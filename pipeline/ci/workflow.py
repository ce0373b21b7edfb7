"""Rendering the GitHub Actions workflow. It names no step and no target: the plan job finds those."""

import json
import re
import shlex
import textwrap
from pathlib import Path
from typing import Any, get_args

import jinja2
import yaml
from jinja2 import nodes

from pipeline.ci import own_source, runners, workflow_file
from pipeline.ci.events import Trigger, choose
from pipeline.ci.matrix import STAGES
from pipeline.ci.plan_job import stages_in_use
from pipeline.ci.repository import NOXFILE, locate
from pipeline.common.errors import ConfigError, suggest
from pipeline.common.locations import CONFIG, DATA
from pipeline.model.config.ci import APPROVAL_LABEL, Event, RemoteCacheAccess
from pipeline.model.config.file import Config
from pipeline.model.project import Project
from pipeline.model.runtime_type import runtime_type
from pipeline.planning.choosing import resolve
from pipeline.planning.jobs import chosen_runtime, with_needs
from pipeline.sources.host_git import HostGit
from pipeline.storage.files import read_text

DEFAULT_NAME = "pipeline"
TEMPLATE = "workflow.yml.j2"


def default_path(project: Project) -> Path:
    return locate(project).top / workflow_file.FOLDER / f"{project.config.ci.name or DEFAULT_NAME}.yml"


def publishing_path(path: Path) -> Path:
    return path.with_stem(f"{path.stem}-publish")


def name_of(project: Project, path: Path) -> str:
    """What sets one project's workflow apart from another's: in its title, its gate, its caches and its artifacts."""
    is_at_the_top = Path(locate(project).prefix, project.file) == Path(CONFIG)
    return project.config.ci.name or (DEFAULT_NAME if is_at_the_top else re.sub(r"[^A-Za-z0-9_-]", "-", path.stem))


def gate_of(name: str) -> str:
    """The check that users require in their branch protection. Renaming it would block their pull requests."""
    return "gate" if name == DEFAULT_NAME else f"{name} gate"


def render(project: Project, path: Path) -> dict[Path, str]:
    """The workflow. If it can be called, publishing is in a second one, since PyPI trusts no called workflow."""
    config, layout, name = project.config, locate(project), name_of(project, path)
    triggers = _triggers(config)
    chosen = [choose(project, trigger).flags for trigger in triggers]
    if layout.noxfile is None:
        raise ConfigError(f"the workflow runs nox, but there is no {NOXFILE} in or above {project.root}")
    ci, own = config.ci, Path(_one_line(str(Path(layout.prefix, project.file))))
    registries = {flags.registry for flags in chosen}
    if len(registries) > 1:
        raise ConfigError("--registry must be the same for every run. Set `registry` under [ci].")
    registry, install = registries.pop(), ci.install or own_source.requirement(layout.top)
    nightly = with_needs(config.steps.keys() & ci.sessions_for("nightly"), config)
    runtimes = {
        runtime_type(chosen_runtime(config, flags, target, step))
        for flags in chosen
        for target in config.targets
        for step in (None, *config.steps.values())
    }
    stages = {stage for trigger in triggers if config.steps for stage in stages_in_use(project, trigger)}
    publishes_nightly = bool(ci.nightly) and any(config.steps[name].PUBLISHES for name in nightly)
    variables = {
        "file": path.name,
        "publishing_file": publishing_path(path).name,
        "approval_label": APPROVAL_LABEL,
        "all_stages": STAGES,
        "workflow_template": TEMPLATE,
        "ci": ci,
        "name": name,
        "gate": gate_of(name),
        "scope": "" if name == DEFAULT_NAME else f"{name}.",
        "nox": _one_line(shlex.join(layout.nox)),
        "install": install,
        "prefers_variable": not ci.install and own_source.is_local(install),
        "runner": runners.for_github(ci.runs_on),
        "is_standard_runner": runners.is_standard(ci.runs_on),
        "lfs": _uses_lfs(layout.top) if ci.lfs is None else ci.lfs,
        "registry": registry,
        "is_githubs_registry": bool(registry and registry.startswith("ghcr.io/")),
        "remote_cache": _remote_cache(config),
        "starts_in_images": any(runtime.starts_in_image for runtime in runtimes),
        "has_later_stages": not stages.isdisjoint(("prepare", "finish"))
        or len(runtimes) > 1
        or any(runtime.builder for runtime in runtimes)
        or any(step.once or step.shared_across or not step.default for step in config.steps.values()),
        "publishes_nightly": publishes_nightly,
        "update": _update_job(project, own),
        "secrets": sorted({name for step in config.steps.values() if not step.PUBLISHES for name in step.secrets}),
        "publish_secrets": sorted({name for step in config.steps.values() if step.PUBLISHES for name in step.secrets}),
        "publish_users": sorted({name for step in config.steps.values() for name in step.user_variables()}),
        "writes_to_repository": any(step.writes_to_repository() for step in config.steps.values()),
        "tests_have_secrets": _tests_have_secrets(config),
        "secret_files": sorted({name for step in config.steps.values() for name in step.secret_files}),
    }
    files = [path, publishing_path(path)] if ci.workflow_call and (ci.release or publishes_nightly) else [path]
    return {
        file: workflow_file.with_header(_fill(project, variables | {"is_caller": file != path}), own) for file in files
    }


def _triggers(config: Config) -> list[Trigger]:
    """Each event that starts the workflow, each label, and all labels together."""
    ci = config.ci
    unused = {"nightly": not ci.nightly, "release": not ci.release}
    labels = dict.fromkeys([*((name,) for name in ci.labels), tuple(ci.labels)])
    events = [Trigger(event) for event in get_args(Event) if not unused.get(event)]
    return [*events, *(Trigger("pull-request", each) for each in labels if each)]


def _update_job(project: Project, own: Path) -> dict[str, object] | None:
    ci = project.config.ci
    if not (ci.nightly and ci.nightly.update):
        return None
    try:
        resolve(project.config, [ci.nightly.update], [])
    except ConfigError as error:
        raise ConfigError(f"{project.file}: ci.nightly.update: {error}") from None
    words = ["pipeline", "update", "--all", ci.nightly.update, f"--config={own}", *ci.flags_for("nightly")]
    return {"command": shlex.join(words), "runner": runners.for_github(ci.nightly.update_runs_on or ci.runs_on)}


def _uses_lfs(repository: Path) -> bool:
    return bool(HostGit(repository).ls_files(":(attr:filter=lfs)", with_exceptions=False))


def _remote_cache(config: Config) -> RemoteCacheAccess | None:
    access = config.ci.remote_cache or (RemoteCacheAccess() if config.cache.remote else None)
    own = {*access.read_secrets, *access.write_secrets} if access else set()
    for name, step in config.steps.items():
        if not step.PUBLISHES and (shared := own & {*step.secrets, *step.secret_files, *step.pass_env}):
            raise ConfigError(f"ci.remote-cache sets {min(shared)}, so steps.{name} would get the cache's credentials")
    return access


def _fill(project: Project, variables: dict[str, Any]) -> str:
    jinja = jinja2.Environment(
        loader=jinja2.FileSystemLoader([DATA / "templates", project.root], encoding="utf-8-sig"),
        variable_start_string="<%",  # GitHub has expressions in braces too.
        variable_end_string="%>",
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    jinja.filters |= {"text": _text, "literal": _literal, "at_column": _at_column, "branch_ref": "refs/heads/{}".format}
    if (file := project.config.ci.template) is None:
        return jinja.get_template(TEMPLATE).render(variables)
    try:
        _check_outline(jinja.parse(source := read_text(project.root / file)), jinja, file)
        text = jinja.from_string(source).render(variables)
        yaml.safe_load(text)
    except jinja2.TemplateSyntaxError as error:
        raise ConfigError(f"{error.name or file}:{error.lineno}: {error.message}") from None
    except jinja2.TemplateNotFound as error:
        raise ConfigError(f"{file}: there is no template {error.name!r}") from None
    except (jinja2.TemplateError, TypeError, RecursionError) as error:
        raise ConfigError(f"{file}: {error}") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{file} makes a workflow that is not valid YAML: {error}") from None
    return text


def _check_outline(template: nodes.Template, jinja: jinja2.Environment, file: str) -> None:
    """Jinja silently drops a block with an unknown name, and text that is in no block."""
    if template.find(nodes.Extends) is None:
        raise ConfigError(f'{file} must begin with {{% extends "{TEMPLATE}" %}} and fill a block')
    known = jinja.get_template(TEMPLATE).blocks
    for node in template.body:
        if isinstance(node, nodes.Block) and node.name not in known:
            raise ConfigError(f"{file}:{node.lineno}: there is no block {node.name!r}. {suggest(node.name, known)}")
        if not isinstance(node, nodes.Output):
            continue
        for text in node.find_all(nodes.TemplateData):
            if re.search(r"^\s*[^\s#]", text.data, re.MULTILINE):
                raise ConfigError(f"{file}:{text.lineno}: this text is in no block, so it would be left out")


def _one_line(text: str) -> str:
    if "${{" in text or not text.isprintable():
        raise ConfigError(f"{text!r} cannot be written to a workflow: GitHub would not read it as plain text")
    return text


def _text(value: object) -> str:
    """Quote a value for YAML. Any JSON value is valid YAML."""
    return _one_line(json.dumps(value, ensure_ascii=False))


def _literal(text: str) -> str:
    """Quote a string for one of GitHub's expressions."""
    return "'" + _one_line(text).replace("'", "''") + "'"


def _at_column(block: str, column: int) -> str:
    """A block's lines at the depth where they belong, however the template indents them."""
    lines = textwrap.dedent(block).strip("\n")
    return textwrap.indent(f"{lines}\n", " " * column) if lines else ""


def _tests_have_secrets(config: Config) -> bool:
    """Whether a test step has one, or needs a step that does."""
    names = with_needs((name for name, step in config.steps.items() if step.RUNS_TESTS), config)
    return any(config.steps[name].secrets or config.steps[name].secret_files for name in names)
