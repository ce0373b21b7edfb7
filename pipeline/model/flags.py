"""What a user can ask of a run on the command line."""

import argparse
import re
from dataclasses import dataclass, field, fields
from pathlib import Path

from pipeline.common.errors import suggest
from pipeline.common.registry import RUNTIMES
from pipeline.model.config.ci import REPOSITORY


@dataclass(frozen=True, kw_only=True)
class Flags:
    settings: list[tuple[str, str]] = field(default_factory=list)
    sources: list[tuple[str, str]] = field(default_factory=list)
    select: list[tuple[str, str]] = field(default_factory=list)
    rebase_onto: str | None = None
    pins: list[tuple[str, str]] = field(default_factory=list)
    locked: bool = False
    registry: str | None = None
    push: bool = False
    shard: tuple[int, int] = (1, 1)
    durations: Path | None = None
    workers: int | None = None
    coverage: bool = False
    update_expected: bool = False
    no_cache: bool = False
    verify_cache: bool = False
    push_cache: bool = False
    publish_despite: list[str] = field(default_factory=list)
    keep_going: bool = False
    without_gpu: bool = False
    runtime: str | None = None
    """For every step, whatever the configuration says."""
    dry_run: bool = False
    imports: list[Path] = field(default_factory=list)
    export: Path | None = None
    export_cache: Path | None = None
    shell_on_failure: bool = False
    passed_on: list[str] = field(default_factory=list)
    """Arguments for the test runner, such as `-k expr`."""

    @property
    def builds_clean(self) -> bool:
        """An exported or pushed result leaves the checkout, which an incremental one must not."""
        return self.no_cache or self.verify_cache or self.push_cache or self.export is not None

    @classmethod
    def from_arguments(cls, arguments: argparse.Namespace) -> "Flags":
        given = {each.name: getattr(arguments, each.name, None) for each in fields(cls)}
        return cls(**{name: value for name, value in given.items() if value is not None})


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name.strip(), value


def comma_list(text: str) -> list[str]:
    if not (words := text.replace(",", " ").replace(";", " ").split()):
        raise argparse.ArgumentTypeError("it is empty")
    return words


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 1 to N")
    return int(match[1]), int(match[2])


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _pin(text: str) -> tuple[str, str]:
    name, ref = assignment(text)
    if not ref.strip():
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=REF")
    return name, ref.strip()


def _repository(text: str) -> str:
    if not re.fullmatch(REPOSITORY, text):
        raise argparse.ArgumentTypeError("expected a repository without a tag, such as ghcr.io/owner/images")
    return text


def add_project_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", type=Path, metavar="PATH", help="pipeline.toml or its folder (default: the nearest)"
    )


def add_runtime_flag(parser: argparse.ArgumentParser, what: str) -> None:
    def runtime(name: str) -> str:
        if name not in RUNTIMES:
            raise argparse.ArgumentTypeError(f"invalid choice: {name!r}. {suggest(name, RUNTIMES.names())}")
        return name

    parser.add_argument("--runtime", type=runtime, metavar=f"{{{','.join(RUNTIMES.built_in)}}}", help=what)


def add_select_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--select", action="append", type=assignment, metavar="AXIS=VALUE", help="keep only the cells with this value"
    )


def add_plan_flags(parser: argparse.ArgumentParser, *, local_sources: bool = True) -> None:
    """The flags that change what is built. Without `local_sources`, the command defines --source itself."""
    add_project_flag(parser)
    add = parser.add_argument
    add("--set", dest="settings", action="append", type=assignment, metavar="NAME=VALUE", help="set an option")
    if local_sources:
        what = "use a local checkout"
        add("--source", dest="sources", action="append", type=assignment, metavar="NAME=PATH", help=what)
    add_runtime_flag(parser, "where every step runs, whatever pipeline.toml says")


def add_run_flags(parser: argparse.ArgumentParser, *, local_sources: bool = True) -> None:
    add_plan_flags(parser, local_sources=local_sources)
    add_select_flag(parser)
    add = parser.add_argument
    add("--rebase-onto", metavar="REF", help="build the project merged with this ref, in a copy")
    add("--pin", dest="pins", action="append", type=_pin, metavar="NAME=REF", help="take a source at this ref")
    add("--registry", type=_repository, metavar="REPOSITORY", help="look for images there before building them")
    add("--push", action="store_true", help="push the images that --registry lacks")
    add("--locked", action="store_true", help="fail if pipeline.lock is missing or out of date")
    add("--shard", type=_shard, metavar="I/N", help="run this machine's part of the tests")
    add("--durations", type=Path, metavar="FILE", help="the test durations by which shards are balanced")
    add("--workers", type=positive, metavar="N", help="test processes on this machine")
    add("--coverage", action="store_true", help="measure the tests' coverage")
    add("--update-expected", action="store_true", help="rewrite the steps' `expectations` and `expected` files")
    add("--no-cache", action="store_true", help="run every step, from empty build folders")
    add("--verify-cache", action="store_true", help="build clean, and fail if a result differs from the cached one")
    add("--push-cache", action="store_true", help="also write the results to the remote cache")
    add("--keep-going", action="store_true", help="after a failure, still run what does not depend on it")
    add("--without-gpu", action="store_true", help="skip what needs a GPU that this machine lacks")
    add(
        "--publish-despite",
        action="append",
        choices=(
            "narrowed",
            "filtered",
            "without-gpu",
            "untested",
            "uncommitted",
            "incomplete",
            "tag",
            "requires-python",
            "new-index",
            "pypi-limits",
        ),
        metavar="REASON",
        help="let a publish step go on in spite of this: %(choices)s",
    )
    add("--dry-run", action="store_true", help="print the plan and run nothing")
    add("--shell-on-failure", action="store_true", help="open a shell in the container of a step that failed")
    parser.set_defaults(passed_on=[])
