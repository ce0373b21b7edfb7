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
from pipeline.model.plan import SourcePlan, TargetPlan
from pipeline.model.project import Project, errors_in_file
from pipeline.planning import lockfile
from pipeline.planning.choosing import targets_named
from pipeline.planning.graph import make_target
from pipeline.planning.loading import find
from pipeline.planning.upstreams import make_source, patch_folders
from pipeline.sources import editing
from pipeline.sources.mirrors import Mirror
from pipeline.sources.pin_files import parse_ref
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
            action.add_argument("--target", help="the target for the patch folders' `when` (default: the first)")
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
            print("\n".join(list(editing.save(folder, project.root))) or "No patch changed.")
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


def _target(project: Project, arguments: argparse.Namespace) -> TargetPlan:
    name = targets_named("--target: ", [arguments.target] if arguments.target else [], project.config)[0]
    return make_target(name, project.config, Flags.from_arguments(arguments))


def _source(name: str, project: Project, arguments: argparse.Namespace, store: Store, ref: str | None) -> SourcePlan:
    """The resolved source, at `ref` or else as a run would take it."""
    source = make_source(name, _target(project, arguments), project, dict(arguments.sources or ()).get(name), store)
    if ref is not None:
        pin = parse_ref(ref, "--ref")
        source = replace(source, ref=pin.ref or source.ref, pull_request=pin.pull_request)
    elif lock := lockfile.read_lock(project.root):
        source = lockfile.locked_source(lock, name, project.config.sources[name].url, source) or source
    return Resolver(store, Progress(print)).resolve(source)


def _check(name: str, project: Project, arguments: argparse.Namespace, store: Store) -> int:
    source = _source(name, project, arguments, store, arguments.ref)
    mirror = Mirror(source.url, store, Progress(print))
    print(f"{name} at {_place(source, mirror)} ({source.commit[:12]})")
    failing = []
    with store.temporary() as folder:
        upstream = editing.open_upstream(source, folder, store)
        for patch in source.patches:
            outcome, detail = patching.apply(upstream, store.read(patch.digest), patch.strip)
            print(f"  {_WORDS[outcome]:9}{patch.name}{f': {detail}' if detail else ''}")
            if outcome == "failed":
                failing.append(patch)
    print(f"{len(source.patches) - len(failing)} of {len(source.patches)} patches apply or are already upstream")
    if failing and (arguments.bisect or arguments.good):
        if arguments.good:
            good = fetch_commit(mirror, arguments.good, "--good")
        else:
            good = _source(name, project, arguments, store, None).commit
        for line in first_failures(source, failing, good, store):
            print(line, flush=True)
    return int(bool(failing))


def _place(source: SourcePlan, mirror: Mirror) -> str:
    """What was taken: the ref, unless a pull request or a local checkout stood in for it."""
    if source.local:
        return source.url
    if source.pull_request and mirror.last_fetched(f"refs/pull/{source.pull_request}/head") == source.commit:
        return f"the head of pull request #{source.pull_request}"
    return source.ref


def _edit(name: str, folder: Path, project: Project, arguments: argparse.Namespace, store: Store) -> int:
    folders = [os.path.normpath(each) for each in patch_folders(name, _target(project, arguments), project)]
    if not folders:
        raise ConfigError(f"no patch folder of {name} applies to this target and these options")
    source = _source(name, project, arguments, store, arguments.ref)
    for note in editing.check_out(source, folders, folder, store, force=arguments.force):
        print(note)
    print(f"Add commits, or change them with `git rebase -i upstream`. Then run `{command('patches', 'save', name)}`.")
    print(folder)
    return 0
