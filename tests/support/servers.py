"""An HTTP server on loopback for files and git repositories, which can be told to misbehave."""

import base64
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from pipeline.runtimes.debian import ensure_installed
from tests.support.projects import wait_for


class Server(ThreadingHTTPServer):
    """Each request takes one of `faults`: "503", "drop" (half of the answer), "stall", a delay, or a 429's headers."""

    gives_length = True

    daemon_threads = True

    def __init__(self, root, login=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = Path(root)
        self.login = login
        self.faults = []
        self.requests = []
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers.get("Range")))
        fault = server.faults.pop(0) if server.faults else None
        if (
            server.login
            and self.headers["Authorization"] != f"Basic {base64.b64encode(server.login.encode()).decode()}"
        ):
            return self._answer(401, {"WWW-Authenticate": 'Basic realm="tests"'}, b"")
        if fault == "503":
            return self._answer(503, {}, b"busy")
        if isinstance(fault, dict):
            return self._answer(429, fault, b"")
        if fault == "stall":
            return server.closing.wait(60)
        if isinstance(fault, float):
            time.sleep(fault)
        self._answer(*(self._git() if ".git/" in self.path else self._file()), drop=fault == "drop")

    do_POST = do_GET

    def _file(self):
        path = self.server.root / self.path.lstrip("/")
        if path.is_dir():
            page = "".join(f'<a href="{file.name}">{file.name}</a>' for file in path.iterdir())
            return 200, {"Content-Type": "text/html"}, page.encode()
        if not path.exists():
            return 404, {}, b""
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        return 206 if start else 200, {}, path.read_bytes()[start:]

    def _git(self):
        path, _, query = self.path.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = subprocess.run(["git", "http-backend"], env=env, input=request, capture_output=True).stdout
        head, _, body = answer.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return int(headers.pop("Status", "200")[:3]), headers, body

    def _answer(self, status, headers, body, drop=False):
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in (headers | ({"Content-Length": len(body)} if self.server.gives_length else {})).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if drop else body)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(root, login=None, tls=None):
    with Server(root, login) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http:", "https:")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


@contextmanager
def image_registry(folder, htpasswd=None):
    """Yields a repository of a real registry."""
    ensure_installed({"docker-registry": "docker-registry"})
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "registry")}},
        "http": {"addr": f"127.0.0.1:{port}"},
    }
    if htpasswd:
        (folder / "htpasswd").write_text(htpasswd)
        settings["auth"] = {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}}
    (folder / "registry.yml").write_text(json.dumps(settings))
    with (folder / "registry.log").open("w") as log:
        process = subprocess.Popen(["docker-registry", "serve", folder / "registry.yml"], stdout=log, stderr=log)
    wait_for(lambda: "listening on" in (folder / "registry.log").read_text(), process)
    try:
        yield f"127.0.0.1:{port}/example/images"
    finally:
        process.terminate()
        process.wait()
        shutil.rmtree(folder / "registry", ignore_errors=True)
