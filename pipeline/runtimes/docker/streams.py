"""Reads the event stream of a build, pull or push. The engine reports errors as events, with HTTP status 200."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread
from time import monotonic
from typing import Any

import docker.errors
from docker.types import CancellableStream

from pipeline.common.ansi import strip_ansi
from pipeline.common.causes import known_cause
from pipeline.common.disk import DiskFull, DiskWatch
from pipeline.common.errors import MachineError, TransientError, WorkFailed
from pipeline.common.progress import NETWORK_FAULT, Progress
from pipeline.runtimes.docker.engine import Engine
from pipeline.runtimes.docker.logins import pass_over_failing_helpers

Start = Callable[[docker.APIClient], Iterator[dict[str, Any]]]
Failure = type[WorkFailed | MachineError]


def run_streaming(
    engine: Engine, start: Start, doing: str, progress: Progress, failure: Failure = MachineError
) -> None:
    lines: deque[str] = deque(maxlen=2000)
    container, disks = None, DiskWatch(engine.data_folders)
    try:
        for event in _events(engine, start, doing, progress, disks):
            if error := event.get("error") or event.get("errorDetail", {}).get("message"):
                raise _failure(f"{doing} failed: {error.strip()}", lines, failure, disks.look())
            text = strip_ansi(event.get("stream", "")).strip("\n")
            if running := re.match(r" ---> Running in (\w+)", text):
                container = running[1]
                lines.clear()  # The earlier instructions succeeded.
            elif text.strip() and not text.startswith((" ---> ", "Removing intermediate")):
                lines.extend(text.splitlines())
                progress.log(text)
    finally:
        if container and progress.cancelled.is_set():
            _await_removal(engine, container)


def _events(engine: Engine, start: Start, doing: str, progress: Progress, disks: DiskWatch) -> Iterator[dict[str, Any]]:
    """docker-py's streams block for ever, so a thread reads them, and we close the connection to stop it."""
    api = engine.new_client()
    pass_over_failing_helpers(api, progress.log)
    responses: list[Any] = []
    api.hooks["response"].append(lambda response, **_: responses.append(response))
    events: SimpleQueue[dict[str, Any] | Exception | None] = SimpleQueue()

    def read() -> None:
        try:
            with engine.translating_errors(doing):
                for event in start(api):
                    events.put(event)
            events.put(None)
        except Exception as error:
            events.put(error)

    Thread(target=read, daemon=True).start()
    limit = float(os.environ.get("PIPELINE_IMAGE_SECONDS", 4 * 3600))
    deadline = monotonic() + limit
    try:
        while monotonic() < deadline:
            progress.check()
            disks.look()
            with suppress(Empty):
                if (event := events.get(timeout=0.1)) is None:
                    return
                if isinstance(event, Exception):
                    raise event
                yield event
        raise MachineError(f"{doing} timed out after {limit:g} s. PIPELINE_IMAGE_SECONDS sets that limit.")
    finally:
        for response in responses:
            with suppress(AttributeError, OSError):  # It has ended by itself.
                CancellableStream(iter(()), response).close()


def _await_removal(engine: Engine, container: str) -> None:
    """Wait until the engine has removed the container of a cancelled build."""
    with suppress(docker.errors.DockerException, OSError):
        engine.api.wait(container, timeout=10, condition="removed")


def _failure(message: str, lines: deque[str], failure: Failure, full_disk: Path | None) -> Exception:
    # The engine itself, and not a command that it ran, ends its message with the text of an errno.
    engine_is_full = message.endswith((": no space left on device", ": disk quota exceeded"))
    cause = known_cause("\n".join(lines))
    ours = [line.strip() for line in lines if line.lstrip().startswith("The base image")]
    message = "\n".join([message, *(ours or filter(None, [cause]))])
    evidence = "\n".join([message, *list(lines)[-40:]])
    if full_disk:
        return DiskFull(full_disk, message)
    if engine_is_full:
        return MachineError(f"{message}\nThe engine's disk is full.")
    return TransientError(message) if NETWORK_FAULT.search(evidence) else failure(message)
