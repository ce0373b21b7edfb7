"""What a `runs-on` list of pipeline.toml means to GitHub."""

import re
from collections.abc import Sequence

from pipeline.common.errors import ConfigError

Runner = tuple[str, ...] | dict[str, str | tuple[str, ...]]

_GROUP = "group:"
_STANDARD = re.compile(r"ubuntu-(latest|slim|\d\d\.\d\d(-arm)?)")


def for_github(runs_on: Sequence[str]) -> Runner:
    """The value of a job's `runs-on`: a list of labels, or a runner group with or without labels."""
    groups = [entry.removeprefix(_GROUP).strip() for entry in runs_on if entry.startswith(_GROUP)]
    labels = tuple(entry for entry in runs_on if not entry.startswith(_GROUP))
    if len(groups) > 1 or "" in groups:
        raise ConfigError(f'runs-on = {list(runs_on)}: a job can name one runner group, such as "{_GROUP}gpu-runners"')
    if not groups:
        return labels
    return {"group": groups[0], "labels": labels} if labels else {"group": groups[0]}


def is_standard(runs_on: Sequence[str]) -> bool:
    """Whether it names one of the Linux runners that GitHub gives every repository. Any other may be self-hosted."""
    return len(runs_on) == 1 and bool(_STANDARD.fullmatch(runs_on[0]))


def with_processor(runs_on: tuple[str, ...], machine: str) -> tuple[str, ...]:
    """GitHub's standard runner for that processor, if `runs_on` is one for the other."""
    if not is_standard(runs_on) or runs_on[0].endswith("-arm") == (machine == "aarch64"):
        return runs_on
    return ("ubuntu-24.04-arm" if machine == "aarch64" else "ubuntu-24.04",)
