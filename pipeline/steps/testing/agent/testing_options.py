"""Adapts the options of pytest and its plugins that assume a single process, or that the host carries out."""

from __future__ import annotations

import glob
import os
import re
import sys
from typing import Any, Sequence

_TYPED = int(os.environ.pop("PIPELINE_TYPED_ARGUMENTS"))
"""How many of pytest's last arguments come from the user's command line. The others are configured."""


def replace_configured_paths(config: Any, arguments: Sequence[str]) -> list[str]:
    """Paths and ids from the command line replace the others. Only pytest's parser knows which words those are.

    If pytest could not take one of them, all are returned, to be looked for among the ids of the configured tests.
    """
    if not _TYPED:
        return []
    typed = config.invocation_params.args[-_TYPED:]
    once, twice = (config._parser.parse([*arguments, *more]).file_or_dir for more in ((), typed))
    words = twice[len(once) :]
    paths = [_for_pytest(config, word) for word in words]
    if None not in paths:
        if paths:
            config.args[:] = config.option.file_or_dir = paths
        return []
    config.option.file_or_dir = once[: -len(words)]
    testpaths = [path for each in config.getini("testpaths") for path in glob.glob(each, recursive=True)]
    is_at_the_root = config.invocation_params.dir == config.rootpath
    config.args[:] = config.option.file_or_dir or (testpaths if is_at_the_root else []) or [os.getcwd()]
    return list(words)


def _for_pytest(config: Any, word: str) -> str | None:
    """pytest's arguments start in the working folder, but its ids start in its rootdir, or may name no file at all."""
    file, separator, names = word.partition("::")
    if not file or "[" in file or re.search(r" #\d+$", names):  # See `WorkerPlugin.announce` for the number.
        return None
    if os.path.exists(file) or (config.option.pyargs and not re.search(r"/|\.py$", file)):
        return word
    if os.path.exists(from_root := os.path.join(config.rootpath, file)) and "[" not in from_root:
        return from_root + separator + names
    return None if separator else word


def named_by(word: str, test_id: str) -> bool:
    return test_id == word or test_id.startswith((f"{word}::", f"{word}[", f"{word.rstrip('/')}/"))


def take_over_xdist(config: Any) -> str:
    """The workers are ours. Returns the `--dist` that the project asked for."""
    options = vars(config.option)
    if "numprocesses" not in options:
        return "no"
    distribution = str(options["dist"])
    options.update(numprocesses=0, dist="no", distload=False, tx=[])
    if os.environ["PIPELINE_WORKERS"] != "1" and "xdist.plugin" in sys.modules:
        name = f"gw{int(os.environ['PIPELINE_WORKER']) - 1}"  # For the `worker_id` fixture.
        vars(sys.modules["xdist.plugin"])["get_xdist_worker_id"] = lambda _: name
    return distribution


def take_over_history(config: Any) -> str:
    """The host knows the last failures, and pytest's cache would only hold those of this run's other processes.

    Returns what the host is to do with them.
    """
    options = vars(config.option)
    wanted = "first" if options.get("failedfirst") else ""
    if options.get("lf"):
        wanted = "only" if options.get("last_failed_no_failures") == "none" else "only-or-all"
    if options.get("stepwise") or options.get("stepwise_skip") or options.get("stepwise_reset"):
        options["maxfail"] = 2 if options.get("stepwise_skip") else 1
    for name in ("lf", "failedfirst", "newfirst", "stepwise", "stepwise_skip", "stepwise_reset", "cacheclear"):
        if name in options:
            options[name] = False
    return wanted


def keep_snapshots_of(config: Any, others: Sequence[Any]) -> None:
    """syrupy would find the snapshots of other processes' tests unused, unless it takes those tests for skipped."""
    snapshots: Any = getattr(config, "_syrupy", None)
    if hasattr(snapshots, "ran_item"):
        for item in others:
            snapshots.ran_item(item.nodeid, "skipped")


def quit_tracing_at_end_of_input(config: Any) -> None:
    """With `--trace`, pdb would leave a test's body at the end of its input, and pytest would call that a pass."""
    if vars(config.option).get("trace"):
        import pdb

        pdb.Pdb.do_EOF = lambda self, arg: self.do_quit(arg)  # type: ignore[method-assign]


def separate_processes(config: Any, process: str) -> None:
    """Give each process its own `--basetemp`, which pytest empties, and all the same random seed."""
    options = vars(config.option)
    if options.get("basetemp"):
        os.makedirs(options["basetemp"], exist_ok=True)
        options["basetemp"] = os.path.join(options["basetemp"], process)
    if options.get("randomly_seed") == "default":
        options["randomly_seed"] = int(os.environ["PIPELINE_SEED"])
