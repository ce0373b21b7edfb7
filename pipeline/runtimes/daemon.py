"""The private engine: a dockerd of our own that leaves the machine's firewall, routes and interfaces alone."""

import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pipeline.common.errors import ConfigError, MachineError
from pipeline.model.trees import digest_of
from pipeline.storage.locks import locked

_NO_NETWORK_CHANGES = (
    "--bridge=none",
    "--iptables=false",
    "--ip6tables=false",
    "--ip-forward=false",
    "--ip-masq=false",
)
_PID_FILES = {"pid": "dockerd", "exec/containerd/containerd.pid": "containerd"}
SYSTEM_PATH = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])


def listens(path: str | Path) -> bool:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(2)
        return connection.connect_ex(str(path)) == 0


@dataclass(frozen=True)
class Daemon:
    folder: Path

    @classmethod
    def default(cls) -> "Daemon":
        """The machine's one private engine, so that every user finds the one that `sudo pipeline setup` started."""
        return cls(Path(os.environ.get("PIPELINE_ENGINE_DIR") or "/var/lib/nox-pipeline").absolute())

    @property
    def _run_folder(self) -> Path:
        """For the socket and pid files. Under /run, as a socket's path must be short and a reboot must clear them."""
        return Path("/run/nox-pipeline") / digest_of(str(self.folder))[:8]

    @property
    def socket(self) -> Path:
        return self._run_folder / "docker.sock"

    @property
    def host(self) -> str:
        return f"unix://{self.socket}"

    @property
    def enabled(self) -> bool:
        """Whether it was started and not stopped since. If so, a run restarts it after a crash or a reboot."""
        return (self.folder / "wanted").exists()

    @property
    def running(self) -> bool:
        return listens(self.socket)

    def pid(self, file: str = "pid") -> int | None:
        """The process that a pid file names, if it is alive and still ours."""
        with suppress(OSError, ValueError):
            pid = int((self._run_folder / file).read_text())
            if command := Path(f"/proc/{pid}/cmdline").read_bytes():
                ours = os.fsencode(self._run_folder) in command
            else:  # A process that is ending loses its command line before it closes its socket and files.
                ours = Path(f"/proc/{pid}/comm").read_text().strip() == _PID_FILES[file]
            if ours and _is_alive(pid):
                return pid
        return None

    def _has_ended(self, file: str) -> bool:
        return self.pid(file) is None

    def start(self, flags: Sequence[str] = (), env: Mapping[str, str] | None = None) -> None:
        """Start it unless it is running. Under sudo, the caller's group gets access, also after later restarts."""
        # dockerd empties parts of its data folder. Our first start makes `lock` before anything else.
        taken = [path for glob in ("data/*", "dockerd.log", "wanted") for path in self.folder.glob(glob)]
        if not (self.folder / "lock").exists() and any(path.name != "lost+found" for path in taken):
            raise ConfigError(f"PIPELINE_ENGINE_DIR: {self.folder} holds other files. Name a new or an empty folder.")
        self.folder.mkdir(parents=True, exist_ok=True)
        with locked(self.folder / "lock"):
            marker = self.folder / "wanted"
            group = os.environ.get("SUDO_GID") or (marker.read_text() if self.enabled else "") or "0"
            if not self.running:
                self._launch([*flags, f"--group={group}"], env)
            os.chown(self.socket, 0, int(group))
            marker.write_text(group)

    def _launch(self, flags: list[str], env: Mapping[str, str] | None) -> None:
        env = {**os.environ, "PATH": SYSTEM_PATH, **(env or {})}
        if not (program := shutil.which("dockerd", path=env["PATH"])):
            raise MachineError("dockerd is not installed. `pipeline setup` installs it.")
        self._run_folder.mkdir(parents=True, exist_ok=True)
        for file in _PID_FILES:
            # dockerd treats any process with the id in a pid file, even a zombie, as a running dockerd or containerd.
            if _wait_until(partial(self._has_ended, file), 20):
                (self._run_folder / file).unlink(missing_ok=True)
        settings, log = self.folder / "daemon.json", self.folder / "dockerd.log"
        if not settings.exists():
            settings.write_text("{}\n")
        command = [
            program,
            f"--host={self.host}",
            f"--config-file={settings}",
            f"--data-root={self.folder / 'data'}",
            f"--exec-root={self._run_folder / 'exec'}",
            f"--pidfile={self._run_folder / 'pid'}",
            f"--containerd-namespace=nox-pipeline-{self._run_folder.name}",
            f"--containerd-plugins-namespace=nox-pipeline-plugins-{self._run_folder.name}",
            "--shutdown-timeout=2",
            *_NO_NETWORK_CHANGES,
            *flags,
        ]
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd="/",
                env=env,
                start_new_session=True,
            )
        if not _wait_until(lambda: process.poll() is not None or self._answers(), 120) or process.poll() is not None:
            process.kill()
            tail = "\n".join(log.read_text(errors="replace").splitlines()[-3:])
            raise MachineError(f"the private engine did not start. The end of {log}:\n{tail}")

    def _answers(self) -> bool:
        """Whether the engine answers a ping. Its socket accepts connections before it is ready."""
        with socket.socket(socket.AF_UNIX) as connection, suppress(OSError):
            connection.settimeout(2)
            connection.connect(str(self.socket))
            connection.sendall(b"GET /_ping HTTP/1.0\r\n\r\n")
            return b" 200 " in connection.recv(64)
        return False

    def stop(self) -> bool:
        """Wait until its processes have ended and hold no file open. Returns whether it was running."""
        (self.folder / "wanted").unlink(missing_ok=True)
        if (pid := self.pid()) is None:
            return False
        # Read the ids now: dockerd removes the pid files before it ends.
        processes = [found for file in _PID_FILES if (found := self.pid(file))]
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
        if not _wait_until(lambda: not any(map(_is_alive, processes)), 60):
            raise MachineError(f"the private engine (process {pid}) did not stop within a minute")
        return True


def _is_alive(pid: int) -> bool:
    """Whether any thread is left. A process shows as a zombie as soon as its first thread has ended."""
    try:
        status = Path(f"/proc/{pid}/status").read_bytes().splitlines()
    except OSError:
        return False
    return not (b"State:\tZ (zombie)" in status and b"Threads:\t1" in status)


def _wait_until(done: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True
