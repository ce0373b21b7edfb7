"""Serves local wheels over HTTP on localhost during an image build, so that they are not copied into a layer."""

import html
import os
import secrets
import shutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote


@contextmanager
def serve_files(files: Mapping[str, Path]) -> Iterator[str | None]:
    """Yields a `find-links` URL with a random secret path, or None if there are no files."""
    if not files:
        yield None
        return
    prefix = f"/{secrets.token_hex(16)}/"
    page = "".join(f'<a href="{quote(name)}">{html.escape(name)}</a>\n' for name in files).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            name = unquote(self.path).removeprefix(prefix)
            if self.path == prefix:
                self._begin("text/html", len(page))
                self.wfile.write(page)
            elif self.path.startswith(prefix) and name in files:
                self._begin("application/octet-stream", os.path.getsize(files[name]))
                with files[name].open("rb") as file, suppress(ConnectionError):
                    shutil.copyfileobj(file, self.wfile)
            else:
                self.send_error(404)

        def _begin(self, content_type: str, length: int) -> None:
            self.send_response(200)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(length))
            self.end_headers()

        def log_message(self, format: str, *arguments: object) -> None:
            """Log nothing: pip already logs each file."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://localhost:{server.server_port}{prefix}"
        finally:
            server.shutdown()
