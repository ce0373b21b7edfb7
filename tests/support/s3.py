"""A real S3 server, MinIO, on loopback and with made-up keys."""

import os
import socket
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import requests
from obstore.store import S3Store

from tests.support.projects import wait_for
from tests.support.stand_ins import answering
from tests.support.tools import conda_program

KEY_ID, SECRET = "MADEUPKEYID0123456", "made-up-secret-7f3a9c1e5b2d8046"
BUCKET = "cache"


def variables(port):
    """Even the metadata address is the test's own, so that no mistake can send the client elsewhere."""
    url = f"http://127.0.0.1:{port}"
    addresses = {"AWS_ENDPOINT_URL": url, "AWS_METADATA_ENDPOINT": url, "NO_PROXY": "127.0.0.1"}
    return {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET, **addresses}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@dataclass
class S3:
    port: int

    def env(self, prefix):
        return {"PIPELINE_REMOTE_CACHE": f"s3://{BUCKET}/{prefix}", **variables(self.port)}

    def client(self, prefix):
        keys = {"access_key_id": KEY_ID, "secret_access_key": SECRET, "endpoint": f"http://127.0.0.1:{self.port}"}
        return S3Store(BUCKET, prefix=f"{prefix}/v1", client_options={"allow_http": True}, **keys)


@contextmanager
def s3_server(folder, region=""):
    program, port = conda_program("minio-server", "minio"), free_port()
    Path(folder, "data", BUCKET).mkdir(parents=True)
    env = {"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    env |= {"HOME": str(folder), "PATH": os.defpath, "MINIO_CI_CD": "1", "MINIO_SITE_REGION": region}
    command = [program, "server", "--quiet", "--address", f"127.0.0.1:{port}", Path(folder, "data")]

    def is_ready():
        time.sleep(0.05)
        with suppress(requests.ConnectionError), requests.Session() as session:
            session.trust_env = False
            return session.get(f"http://127.0.0.1:{port}/minio/health/cluster").ok

    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(is_ready, server)
            yield S3(port)
        finally:
            server.kill()


def relay(port, change):
    """A server in front of MinIO. `change(request, send)` gives the answer, and `send()` gives MinIO's."""

    def send(request):
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request(request.command, request.path, request.body, dict(request.headers))
            response = connection.getresponse()
            return response.status, response.read(), dict(response.headers)

    return answering(lambda request: change(request, lambda: send(request)))


def forbidding_what_is_missing(request, send):
    """As S3 treats a reader who may not list."""
    answer = send()
    is_hidden = answer[0] == 404 or "list-type" in request.path
    return (403, b"<Error><Code>AccessDenied</Code></Error>") if is_hidden else answer


class Link:
    """A TCP relay to the server. After `up` or `down` bytes in that direction, it passes one byte every `pause` s."""

    def __init__(self, port, up=None, down=None, pause=3600):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self._server_port = self._listener.getsockname()[1], port
        self._left, self._pause = {"up": up, "down": down}, pause
        self.throttled, self._closed = threading.Event(), threading.Event()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._server_port))
                for ends in ((client, server, "up"), (server, client, "down")):
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source, target, direction):
        with suppress(OSError):
            while data := source.recv(1 << 14):
                if self._left[direction] is not None:
                    fast = max(self._left[direction], 0)
                    self._left[direction] -= len(data)
                    target.sendall(data[:fast])
                    for byte in data[fast:]:
                        self.throttled.set()
                        if self._closed.wait(self._pause):
                            raise ConnectionAbortedError
                        target.sendall(bytes([byte]))
                else:
                    target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
        source.close()
