"""Finds a running container engine and connects to it."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import docker
import docker.errors
import requests
import urllib3
from docker.context.config import get_current_context_name
from docker.utils import kwargs_from_env, version_gte

from pipeline.common.errors import MachineError, TransientError
from pipeline.devices.base import EngineFacts
from pipeline.runtimes.daemon import Daemon, listens

_SYSTEM_SOCKET = "/var/run/docker.sock"
_TIMEOUT = 120


class NoEngine(MachineError):
    """Neither DOCKER_HOST nor a Docker context names an engine, and none is running."""


class Engine:
    def __init__(self, host: str, tls: Any = None) -> None:
        self.host = host
        self._tls = tls
        self._threads = threading.local()
        self.version: str | None = None
        try:
            self.version = self.api.api_version
        except (docker.errors.InvalidConfigFile, ValueError) as error:
            raise MachineError(f"the logins in the Docker client's config.json are not usable: {error}") from None
        except docker.errors.DockerException as error:
            denied = "Permission denied" in str(error)
            advice = "Join the group that owns its socket." if denied else "Start it, or run `pipeline setup`."
            whom = " this user" if denied else ""
            raise MachineError(f"the engine at {host} does not answer{whom}. {advice}") from None

    @property
    def api(self) -> docker.APIClient:
        """This thread's client: docker-py's is not safe to share."""
        if not hasattr(self._threads, "api"):
            self._threads.api = self.new_client()
        client: docker.APIClient = self._threads.api
        return client

    def new_client(self, timeout: int = _TIMEOUT) -> docker.APIClient:
        client = docker.APIClient(self.host, version=self.version, tls=self._tls or False, timeout=timeout)
        client.trust_env = False  # Do not reach the engine through the host's proxies.
        return client

    @contextmanager
    def translating_errors(self, doing: str) -> Iterator[None]:
        """Turn docker-py's exceptions into ours."""
        try:
            yield
        except docker.errors.APIError as error:
            message = f"the engine failed {doing}: {error.explanation or error}"
            busy = (error.status_code or 0) >= 502
            raise (TransientError if busy else MachineError)(message) from None
        except (requests.RequestException, urllib3.exceptions.HTTPError, ConnectionError, TimeoutError):
            raise TransientError(f"the engine at {self.host} stopped answering while {doing}") from None

    @cached_property
    def info(self) -> dict[str, Any]:
        with self.translating_errors("reporting its configuration"):
            return self.api.info()

    @cached_property
    def is_podman(self) -> bool:
        return "BuildahVersion" in self.info

    @cached_property
    def facts(self) -> EngineFacts:
        runtimes = frozenset(self.info.get("Runtimes") or ())
        if self.is_podman:  # Its API ignores a request for devices before 5.4.
            release = tuple(map(int, re.findall(r"\d+", self.info.get("ServerVersion", ""))))
            return EngineFacts(runtimes=runtimes, cdi=release >= (5, 4))
        found = frozenset(device["ID"] for device in self.info.get("DiscoveredDevices") or ())
        tells = version_gte(str(self.version), "1.50")
        return EngineFacts(runtimes, cdi=bool(self.info.get("CDISpecDirs")), cdi_devices=found if tells else None)

    @property
    def is_rootless(self) -> bool:
        """Podman has the security option only since 4.6, but has always had a field of its own."""
        return self._has_option("rootless") or bool(self.info.get("Rootless"))

    @property
    def may_use_selinux(self) -> bool:
        """Podman does not tell before 4.6."""
        return self._has_option("selinux") or self.is_podman

    @property
    def has_containerd_store(self) -> bool:
        return ["driver-type", "io.containerd.snapshotter.v1"] in (self.info.get("DriverStatus") or ())

    @property
    def invents_digests(self) -> bool:
        """Whether each name of an image has an entry in `RepoDigests`, even if no registry has the image."""
        return self.has_containerd_store or self.is_podman

    @property
    def data_folders(self) -> list[Path]:
        """Where the engine keeps images and the files that a container writes outside its mounts, if it tells."""
        return [Path(folder)] if (folder := self.info.get("DockerRootDir")) else []

    def find_image(self, name: str) -> dict[str, Any] | None:
        with self.translating_errors(f"looking for {name}"), suppress(docker.errors.NotFound):
            return dict(self.api.inspect_image(name))  # type: ignore[no-untyped-call]
        return None

    def import_image(self, archive: Path, name: str) -> None:
        repository, tag = name.split(":")
        with self.translating_errors(f"importing {name}"):
            path = "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
            answer = self.api.import_image_from_file(str(archive), repository, tag, changes=[path])
        if self.find_image(name) is None:
            raise MachineError(f"the engine did not import {name}: {answer}")

    def _has_option(self, name: str) -> bool:
        return any(f"name={name}" in option for option in self.info.get("SecurityOptions") or ())


def named_engine() -> tuple[str, Any] | None:
    """The address and TLS settings that DOCKER_HOST or a Docker context chooses."""
    try:
        if os.environ.get("DOCKER_HOST"):
            settings = kwargs_from_env()
            return settings["base_url"], settings.get("tls")
        name = os.environ.get("DOCKER_CONTEXT") or get_current_context_name()
        if name == "default":
            return None
        if (context := docker.ContextAPI.get_context(name)) is None:
            raise MachineError(f"there is no Docker context {name!r}. `docker context ls` lists them.")
    except docker.errors.DockerException as error:
        raise MachineError(f"the Docker client's settings are not usable: {error}") from None
    return str(context.Host), context.TLSConfig


def connect() -> Engine:
    """The named engine, or else the private one if it was set up, or else the system's."""
    private = Daemon.default()
    named = named_engine()
    if private.enabled and (named is None or named[0] == private.host):
        if not private.running and os.geteuid() == 0:
            private.start()  # After a reboot, or a kill.
        return Engine(private.host)
    if named:
        address = urlparse(named[0])
        if "unix" not in address.scheme and address.hostname not in ("localhost", "127.0.0.1", "::1"):
            raise MachineError(f"the engine at {named[0]} is on another machine, and cannot mount this one's folders")
        return Engine(*named)
    user = os.environ.get("XDG_RUNTIME_DIR", "/nonexistent")
    for path in (_SYSTEM_SOCKET, f"{user}/docker.sock", f"{user}/podman/podman.sock", "/run/podman/podman.sock"):
        if listens(path):
            return Engine(f"unix://{path}")
    if os.path.exists(_SYSTEM_SOCKET) and not os.access(_SYSTEM_SOCKET, os.W_OK):
        return Engine(f"unix://{_SYSTEM_SOCKET}")  # Fails, saying which group to join.
    raise NoEngine("no container engine answers. Run `pipeline setup`, or choose `--runtime host`.")
