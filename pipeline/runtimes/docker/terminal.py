"""The user's terminal, connected to a container."""

import os
import select
import socket
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from threading import Event, Thread

import docker
import docker.errors
from docker.utils.socket import frames_iter


def relay(api: docker.APIClient, container: str, terminal: bool) -> None:
    """Start the container, and copy between it and our standard streams until it ends."""
    attached = api.attach_socket(container, params={"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
    connection: socket.socket = getattr(attached, "_sock", attached)
    connection.settimeout(None)
    ended = Event()

    def send_input() -> None:
        size = os.terminal_size((0, 0))
        with suppress(OSError, docker.errors.APIError):
            while not ended.is_set():
                if terminal and size != (size := os.get_terminal_size()):
                    api.resize(container, height=size.lines, width=size.columns)
                if select.select([0], [], [], 0.1)[0]:
                    if not (data := os.read(0, 4096)):
                        return connection.shutdown(socket.SHUT_WR)
                    connection.sendall(data)

    api.start(container)
    with _raw() if terminal else nullcontext():
        sender = Thread(target=send_input, daemon=True)
        sender.start()
        try:
            for _, data in frames_iter(connection, terminal):  # type: ignore[no-untyped-call]
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()
        finally:
            ended.set()
            sender.join(1)


@contextmanager
def _raw() -> Iterator[None]:
    """Put the terminal in raw mode, so that Ctrl-C and other keys reach the container."""
    saved = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, saved)
