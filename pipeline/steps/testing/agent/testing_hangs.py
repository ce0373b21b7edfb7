"""Watches a command. When a test's time is up, it has the test's processes write their stacks, and kills them.

The host writes FOLDER/limits, at any time: seconds by subfolder of FOLDER. A process belongs to the folder in its
PIPELINE_CRASH_FOLDER, and a folder's time runs from the start of the command's child that belongs to it.
The processes are listed in that folder's file `hung`. testing_crash.c writes their stacks.
Usage: testing_hangs.py FOLDER PID
"""

from __future__ import annotations

import json
import os
import signal
import sys
import time

_POLL = 0.1
_TIME_FOR_STACKS = 3.0


def read(pid: int, name: str) -> str:
    try:
        with open(f"/proc/{pid}/{name}", errors="replace") as file:
            return file.read()
    except OSError:  # It has ended.
        return ""


def status(pid: int, name: str) -> str:
    return read(pid, "status").partition(f"\n{name}:\t")[2].partition("\n")[0]


def all_processes() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def folder_of(pid: int) -> str:
    return os.path.normpath(f"\0{read(pid, 'environ')}".partition("\0PIPELINE_CRASH_FOLDER=")[2].partition("\0")[0])


def family(first: int, folder: str) -> list[int]:
    """Parents first. The folder finds those that have left their parent, and the parent those with no environment."""
    parents = {pid: status(pid, "PPid") for pid in sorted(all_processes())}
    found = list(dict.fromkeys([first, *(pid for pid in parents if folder_of(pid) == folder)]))
    for pid in found:
        found += [child for child, parent in parents.items() if parent == str(pid) and child not in found]
    return [pid for pid in found if read(pid, "cmdline")]


def send(pid: int, number: int) -> None:
    try:
        os.kill(pid, number)
    except OSError:  # It has ended.
        return


def end_with_stacks(first: int, folder: str) -> None:
    """A signal cuts a sleep short, so no process may go on: the handler never returns, and the others are stopped."""
    asks_for_stack, processes = signal.SIGRTMAX - 3, family(first, folder)
    commands = {pid: " ".join(read(pid, "cmdline").replace("\0", " ").split()) for pid in processes}
    with open(os.path.join(folder, "hung"), "w") as file:
        json.dump(commands, file)
    writers = [pid for pid in processes if int(status(pid, "SigCgt") or "0", 16) >> (asks_for_stack - 1) & 1]
    for pid in processes:
        send(pid, asks_for_stack if pid in writers else signal.SIGSTOP)
    deadline = time.monotonic() + _TIME_FOR_STACKS
    while time.monotonic() < deadline and not all(os.path.exists(f"{folder}/hung-{pid}") for pid in writers):
        time.sleep(_POLL / 5)
    for pid in reversed(processes):  # The watcher may not outlive the first.
        send(pid, signal.SIGKILL)


def main(folder: str, command: int) -> None:
    path = os.path.join(folder, "limits")
    while read(command, "stat") and not os.path.exists(path):
        time.sleep(_POLL)
    if not os.path.exists(path):
        return
    with open(path) as file:
        limits = {os.path.normpath(os.path.join(folder, name)): limit for name, limit in json.load(file).items()}
    known: set[int] = set()
    started: dict[int, float] = {}
    while read(command, "stat"):
        now, running = time.monotonic(), all_processes()
        started.update({pid: now for pid in running - known if pid == command or status(pid, "PPid") == str(command)})
        known, started = running, {pid: since for pid, since in started.items() if pid in running}
        for pid, since in sorted(started.items(), key=lambda each: each[0] != command):
            if now - since >= limits.get(own := folder_of(pid), float("inf")):
                end_with_stacks(pid, own)
                del limits[own]
        time.sleep(_POLL)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
