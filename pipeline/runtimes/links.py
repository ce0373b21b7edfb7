"""Serves local wheels over HTTP on localhost during an image build, so that they are not copied into a layer."""

import secrets
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import quote, unquote


@contextmanager
def serve_files(files: Mapping[str, Path]) -> Iterator[str | None]:
    """Yields a `find-links` URL with a random secret path, or None if there are no files."""
    if not files:
        yield None
        return
    prefix = f"/{secrets.token_hex(16)}/"
    served = {prefix + name: str(file) for name, file in files.items()}

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path: str) -> str:
            return index.name if path == prefix else served.get(unquote(path), "")  # "" is answered with 404.

        def handle(self) -> None:
            with suppress(ConnectionError):  # The build was cancelled.
                super().handle()

        def log_message(self, format: str, *arguments: object) -> None:
            """Log nothing: pip already logs each file."""

    with NamedTemporaryFile(suffix=".html") as index, ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Path(index.name).write_text("".join(f'<a href="{quote(name)}">{quote(name)}</a>\n' for name in files))
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://localhost:{server.server_port}{prefix}"
        finally:
            server.shutdown()
