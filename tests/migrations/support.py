"""Copies of the worked migrations, and reading what their runs left."""

import runpy
import shutil
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec

from pipeline.model.verdicts import Suite
from tests.support.projects import REPOSITORY, Project, commit


def copy_of(name, folder, cache):
    """The example as a git repository of its own, with its upstream or downloads made."""
    project = Project(folder / name, cache).copy_example(name)
    shutil.copy(REPOSITORY / "examples/upstreams.py", folder)
    (maker,) = project.root.glob("make_*.py")
    runpy.run_path(str(maker), run_name="__main__")
    commit(project.root)
    return project


def edit(project, name, old, new):
    text = (project.root / name).read_text()
    assert old in text
    (project.root / name).write_text(text.replace(old, new))


def log(ran, step_id):
    return (ran.folder / ran.step(step_id)["log"]).read_text()


def suite(ran, step_id):
    return msgspec.convert(ran.step(step_id)["findings"]["tests"], Suite)


def verdicts(ran, step_id):
    return {test.id: test.verdict for test in suite(ran, step_id).tests}


def wheel(project, step, target="cpu"):
    (path,) = project.out(step, target).glob("*.whl")
    return path


def wheel_files(project, step, target="cpu"):
    with zipfile.ZipFile(wheel(project, step, target)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def extension(project, step, target="cpu"):
    (content,) = (content for name, content in wheel_files(project, step, target).items() if name.endswith(".so"))
    return content


@contextmanager
def serving(answer):
    """An HTTP server on loopback, and its URL. `answer(request)` gives the status and the body."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body = answer(self)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_PUT = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
