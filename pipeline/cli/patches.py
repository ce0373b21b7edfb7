"""`pipeline patches check|edit|save`. None of them needs an engine."""

import argparse
import os
from pathlib import Path

from msgspec.structs import replace

from pipeline.agent import patching
from pipeline.agent.git import GitError
from pipeline.bisect.patches import first_failures
from pipeline.bisect.repositories import fetch_commit
from pipeline.common.commands import command
from pipeline.common.errors import ConfigError, MachineError, suggest
from pipeline.common.locations import cache_folder
from pipeline.common.progress import Progress
from pipeline.model.flags import Flags, add_plan_flags
from pipeline.model.plan import Patch, SourcePlan, TargetPlan
from pipeline.model.project import Project, errors_in_file
from pipeline.planning.choosing import targets_named
from pipeline.planning.graph import make_target
from pipeline.planning.loading import find
from pipeline.planning.series import distinct_series, locked, unused_folders
from pipeline.planning.upstreams import make_source, patch_folders
from pipeline.sources import editing, saving
from pipeline.sources.carrying import open_upstream
from pipeline.sources.mirrors import Mirror
from pipeline.sources.pin_files import at_ref
from pipeline.sources.resolve import Resolver
from pipeline.storage.run_folders import state_folder
from pipeline.storage.store import Store

_ACTIONS = {
    "check": "show which patches apply, also to a newer upstream",
    "edit": "make a checkout with one commit for each patch",
    "save": "write that checkout's commits back as patches",
}
_WORDS = {"applied": "applies", "contained": "upstream", "failed": "FAILS"}


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    for name, summary in _ACTIONS.items():
        action = actions.add_parser(name, help=summary, description=summary)
        action.add_argument("name", nargs="?", metavar="SOURCE", help="needed where several sources have patches")
        add_plan_flags(action)
        if name != "save":
            action.add_argument("--ref", help="the upstream ref to use in place of the configured one")
            default = "every one" if name == "check" else "the first"
            action.add_argument("--target", help=f"the target for the patch folders' `when` (default: {default})")
        if name == "check":
            action.add_argument("--bisect", action="store_true", help="name the commit at which each stops applying")
            action.add_argument("--good", metavar="REF", help="bisect from there (default: the configured ref)")
        if name == "edit":
            action.add_argument(
                "--force", action="store_true", help="discard the checkout's unsaved commits and changes"
            )


def run(arguments: argparse.Namespace) -> int:
    project, store = find(arguments.config), Store(cache_folder())
    names = _chosen(project, arguments)
    folder = state_folder(project.root) / "edit" / names[0]
    try:
        if arguments.action == "save":
            print("\n".join(saving.save(folder, project.root)) or "No patch changed.")
            return 0
        with store.in_use(), errors_in_file(project.root / project.file):
            if arguments.action == "check":
                return max(_check(name, project, arguments, store) for name in names)
            return _edit(names[0], folder, project, arguments, store)
    except GitError as error:
        raise MachineError(f"git failed: {error}") from None


def _chosen(project: Project, arguments: argparse.Namespace) -> list[str]:
    patched = [name for name, source in project.config.sources.items() if source.patches]
    if arguments.name is not None and arguments.name not in patched:
        raise ConfigError(f"{arguments.name!r} is not a source with patches. {suggest(arguments.name, patched)}")
    if not patched:
        raise ConfigError(f"no source in {project.file} has `patches`")
    if arguments.name is None and patched[1:] and (arguments.action != "check" or arguments.ref or arguments.good):
        raise ConfigError(f"name the source: {' or '.join(patched)}")
    return [arguments.name] if arguments.name else patched


def _targets(project: Project, arguments: argparse.Namespace) -> list[str]:
    return targets_named("--target: ", [arguments.target] if arguments.target else [], project.config)


def _source(
    name: str, target: TargetPlan, project: Project, arguments: argparse.Namespace, store: Store, ref: str | None
) -> SourcePlan:
    """The resolved source, at `ref` or else as a run would take it."""
    source = make_source(name, target, project, dict(arguments.sources or ()).get(name), store)
    source = locked(name, source, project) if ref is None else at_ref(source, ref, "--ref")
    return Resolver(store, Progress(print)).resolve(source)


def _check(name: str, project: Project, arguments: argparse.Namespace, store: Store) -> int:
    targets = distinct_series(name, _targets(project, arguments), project, Flags.from_arguments(arguments))
    first = next(iter(targets.values()))
    resolved, failed = _source(name, first, project, arguments, store, arguments.ref), False
    mirror = Mirror(resolved.url, store, Progress(print))
    for label, target in targets.items():
        source = replace(resolved, patches=make_source(name, target, project, None, store).patches)
        print(
            f"{name} at {_place(source, mirror)} ({source.commit[:12]}){f' with {label}' if len(targets) > 1 else ''}"
        )
        failing = _check_series(source, store)
        failed |= bool(failing)
        if failing and (arguments.bisect or arguments.good):
            if arguments.good:
                good = fetch_commit(mirror, arguments.good, "--good")
            else:
                good = _source(name, target, project, arguments, store, None).commit
            for line in first_failures(source, failing, good, store):
                print(line, flush=True)
    for folder in [] if arguments.target else unused_folders(name, targets.values(), project):
        print(f"{folder} was not checked: its `when` holds for no target. If an option turns it on, add --set.")
    return int(failed)


def _check_series(source: SourcePlan, store: Store) -> list[Patch]:
    """Returns the patches that fail."""
    failing = []
    with store.temporary() as folder:
        upstream = open_upstream(source, folder, store)
        for patch in source.patches:
            outcome, detail = patching.apply(upstream, store.read(patch.digest), patch.strip)
            print(f"  {_WORDS[outcome]:9}{patch.name}{f': {detail}' if detail else ''}")
            if outcome == "failed":
                failing.append(patch)
    print(f"{len(source.patches) - len(failing)} of {len(source.patches)} patches apply or are already upstream")
    return failing


def _place(source: SourcePlan, mirror: Mirror) -> str:
    """What was taken: the ref, unless a pull request or a local checkout stood in for it."""
    if source.local:
        return source.url
    if source.pull_request and mirror.last_fetched(f"refs/pull/{source.pull_request}/head") == source.commit:
        return f"the head of pull request #{source.pull_request}"
    return source.ref


def _edit(name: str, folder: Path, project: Project, arguments: argparse.Namespace, store: Store) -> int:
    target = make_target(_targets(project, arguments)[0], project.config, Flags.from_arguments(arguments))
    if not (folders := [os.path.normpath(each) for each in patch_folders(name, target, project)]):
        raise ConfigError(f"no patch folder of {name} applies to this target and these options")
    source = _source(name, target, project, arguments, store, arguments.ref)
    for note in editing.check_out(source, folders, folder, store, force=arguments.force):
        print(note)
    print(f"Add commits, or change them with `git rebase -i upstream`. Then run `{command('patches', 'save', name)}`.")
    print(folder)
    return 0
