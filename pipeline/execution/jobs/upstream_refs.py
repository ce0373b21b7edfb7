"""For a release of imported results: where each upstream's ref is now."""

from collections.abc import Iterator

from msgspec.structs import replace

from pipeline.common.errors import ConfigError, MachineError
from pipeline.common.progress import Progress
from pipeline.execution.state import Run
from pipeline.sources.git import try_git
from pipeline.sources.mirrors import Mirror
from pipeline.sources.resolve import Resolver


def moved_refs(run: Run, progress: Progress) -> Iterator[str]:
    """A sentence for each branch that has moved on. A commit that the ref does not lead to is refused."""
    sources = {name: source for target in run.plan.targets.values() for name, source in target.sources.items()}
    for name, source in sources.items():
        if source.unpinned is None:
            continue
        ref, pull_request = source.unpinned
        built = f"the imported results were built with {name} at {source.commit[:12]}"
        followed = replace(source, ref=ref, pull_request=pull_request, submodules=False)
        try:
            now = Resolver(run.store, progress).resolve(followed).commit
        except (ConfigError, MachineError) as error:
            raise (ConfigError if isinstance(error, ConfigError) else MachineError)(
                f"{built}, and {ref} cannot be looked up: {error}\nTo publish them, add --pin {name}={source.commit}."
            ) from None
        if now == source.commit:
            continue
        mirror, asked = Mirror(source.url, run.store, progress), f"#{pull_request}" if pull_request else ref
        is_tag = any(tag in (ref, f"refs/{ref}", f"refs/tags/{ref}") for tag in mirror.tags())
        if is_tag or try_git(mirror.path, "--git-dir=.", "merge-base", "--is-ancestor", source.commit, now) is None:
            raise ConfigError(
                f"{built}, but {asked} is {now[:12]}. To publish them anyway, add --pin {name}={source.commit}."
            )
        yield f"{built}, and {asked} has since moved to {now[:12]}"
