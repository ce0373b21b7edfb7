"""Injects kills and faults into runs of a tiny pipeline. Nothing may stay behind, and the next run must pass.

It needs root: it starts an engine of its own, and keeps the project and the cache on small disks that it can fill.
"""

import argparse
import hashlib
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import docker
import docker.errors

from pipeline.runtimes.daemon import Daemon
from pipeline.runtimes.debian import BOOTSTRAPPED
from pipeline.runtimes.docker.engine import connect
from pipeline.storage.files import file_digest, remove
from pipeline.storage.locks import locked_if_free
from pipeline.storage.results import read_result
from tests.support.diffs import diff
from tests.support.disks import small_disk, unmount_engine_data
from tests.support.projects import Project, commit, wait_for, write
from tests.support.servers import Server, serving

CONFIG = """
[sources.up]
url = "{url}/up.git"
patches = "patches"
[downloads.data]
url = "{url}/data"
sha256 = "{sha256}"
[steps.plain]
sources = []
run = 'cat nonce >> "$PIPELINE_OUT/result"; echo half; cat "$PIPELINE_DOWNLOAD_DATA" >> "$PIPELINE_OUT/result"'
[steps.patched]
run = 'cat "$PIPELINE_SOURCE_UP"/{{patched,nonce}} "$PIPELINE_DOWNLOAD_DATA" >> "$PIPELINE_OUT/result"'
"""
WITH_SOURCE = 0.1
"""The share of rounds that fetch and patch a source. They take three containers, and the others one."""
COLD_EVERY = 50
"""Every so many rounds start with no cache and no `.pipeline`."""

Process = subprocess.Popen[str]


class Bench:
    """The project, its server and its engine."""

    def __init__(self, folder: Path, server: Server, daemon: Daemon) -> None:
        self.server, self.daemon, self.temporary = server, daemon, folder / "tmp"
        self.temporary.mkdir()
        env = {"DOCKER_HOST": daemon.host, "TMPDIR": str(self.temporary), "PIPELINE_RETRY_SECONDS": "3"}
        self.project = Project(folder / "project/project", folder / "cache/cache", env)
        self.api = docker.APIClient(daemon.host, version="auto")
        self.chance = random.Random()
        self.step, self.expected, self.damaged = "plain", b"", set[Path]()
        self.seconds = {"plain": 1.0, "patched": 2.0}
        """How long the last whole run of each step took, from the moment when it made its run folder."""
        self._began = 0.0
        commit(server.root / "up.git", {"patched": "no\n"})

    def change(self, step: str) -> None:
        """Give the step new inputs, so that a run has to fetch, run and store something."""
        nonce, data = self.chance.randbytes(8).hex().encode(), self.chance.randbytes(100_000)
        self.step, self.expected = step, b"yes\n" * (step == "patched") + nonce + data
        write(self.server.root, {"data": data})
        if step == "patched":
            commit(self.server.root / "up.git", {"nonce": nonce})
        config = CONFIG.format(url=self.server.url, sha256=hashlib.sha256(data).hexdigest())
        self.project.configure(config, {"nonce": nonce, "patches/1.patch": diff("patched", "no\n", "yes\n")})

    def start(self) -> Process:
        """Returns once the run has made its folder. Before that, it has only imported modules."""
        latest = self.project.root / ".pipeline/runs/latest"
        before = latest.resolve()
        process: Process = self.project.start("run", f"{self.step}-cpu", process_group=0)
        while latest.resolve() == before and process.poll() is None:
            time.sleep(0.01)
        self._began = time.monotonic()
        return process

    def start_and_wait(self) -> Process:
        """Returns at a random moment of the run."""
        process = self.start()
        with suppress(subprocess.TimeoutExpired):
            process.wait(self.chance.uniform(0, self.seconds[self.step]))
        return process

    def finish(self, process: Process, *codes: int) -> int:
        """It must end soon, with one of the codes. If it says that it passed, its result must be right."""
        try:
            output = process.communicate(timeout=60)[0]
        except subprocess.TimeoutExpired:
            process.kill()
            raise AssertionError(f"it hung:\n{process.communicate()[0]}") from None
        assert process.returncode in codes, f"exit code {process.returncode}:\n{output}"
        if process.returncode == 0:
            assert (self.project.out(self.step) / "result").read_bytes() == self.expected, f"wrong result:\n{output}"
            if f"[{self.step}-cpu] passed" in output and codes == (0,):
                self.seconds[self.step] = min(time.monotonic() - self._began, 1.5 * self.seconds[self.step])
        return process.returncode

    def assert_nothing_is_left(self) -> None:
        deadline = time.monotonic() + 5  # The engine may still be removing a container.
        while (left := list(self._leftovers())) and time.monotonic() < deadline:
            time.sleep(0.1)
        assert not left, f"left behind: {', '.join(left)}"

    def _leftovers(self) -> Iterator[str]:
        cache, state = self.project.cache, self.project.root / ".pipeline"
        yield from (f"container {each['Id'][:12]} ({each['State']})" for each in self.api.containers(all=True))
        for environment in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                if f"PIPELINE_CACHE_DIR={cache}\0".encode() in environment.read_bytes():
                    yield f"process {environment.with_name('cmdline').read_text()!r}"
        yield from map(str, [*self.temporary.iterdir(), *cache.glob("tmp/*")])
        for folder, _, names in (*os.walk(state), *os.walk(cache)):
            for name in names:
                if name.endswith((".tmp", ".part", ".lock")) or name.startswith("tmp_"):
                    yield f"{folder}/{name}"
        for lock in (*state.glob("locks/*"), *cache.glob("locks/*"), cache / "lock"):
            with locked_if_free(lock) as free:
                yield from () if free else [f"the lock {lock}"]
        for blob in {*cache.glob("blobs/*/*")} - self.damaged:
            yield from () if file_digest(blob) == blob.parent.name + blob.name else [f"the wrong content in {blob}"]
        for entry in {*cache.glob("results/*")} - self.damaged:
            result = read_result(entry)
            if result is None or not all((cache / "blobs" / b[:2] / b[2:]).exists() for b in result.blobs()):
                yield f"the half-written entry {entry}"


# Each fault returns whether it hit the run. One that came too late is not counted.


def send(number: signal.Signals, bench: Bench, *, group: bool = False) -> bool:
    process = bench.start_and_wait()
    if process.poll() is None:
        (os.killpg if group else os.kill)(process.pid, number)
    code = bench.finish(process, 0, -number, 128 + number)
    if code == 128 + number:  # It had the chance to clean up. A download's part is kept, to be resumed.
        assert not bench.api.containers(all=True), "a cancelled run left a container"
    return code != 0


def end_container(bench: Bench, *, delete: bool) -> bool:
    process, hit = bench.start(), False
    while not hit and process.poll() is None:
        for container in bench.api.containers(all=delete):
            with suppress(docker.errors.APIError):
                bench.api.remove_container(container, force=True) if delete else bench.api.kill(container)
                hit = True
        time.sleep(0.02)
    return bench.finish(process, 0, 1, 3) != 0


def kill_engine(bench: Bench) -> bool:
    process = bench.start_and_wait()
    hit = process.poll() is None
    pid = bench.daemon.pid()
    assert pid is not None
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not bench.daemon.running)
    try:
        bench.finish(process, 0, 3)
    finally:
        bench.daemon.start()
    return hit


def fill_disk(bench: Bench, *, cache: bool) -> bool:
    process = bench.start_and_wait()
    ballast = (bench.project.cache if cache else bench.project.root).with_name("ballast")
    try:
        with ballast.open("wb", buffering=0) as file, suppress(OSError):
            while True:
                file.write(bytes(1 << 20))
        return bench.finish(process, 0, 3) != 0
    finally:
        ballast.unlink()


def break_server(bench: Bench) -> bool:
    """One fault is retried, so the run itself must pass."""
    bench.server.faults = [bench.chance.choice(["503", "drop"])]
    bench.server.gives_length = bench.step == "patched" or bench.chance.random() < 0.5
    try:
        bench.finish(bench.start(), 0)
    finally:
        bench.server.gives_length = True
    return not bench.server.faults


def damage_cache(bench: Bench) -> bool:
    """Cut off files that the next run reads, as a power failure does."""
    bench.finish(bench.start(), 0)
    cache = bench.project.cache
    digest = hashlib.sha256(bench.expected).hexdigest()
    files = [cache / "blobs" / digest[:2] / digest[2:], max(cache.glob("results/*"), key=os.path.getmtime)]
    files += [max(cache.glob("downloads/*/file"), key=os.path.getmtime), *sorted(cache.glob("images/*"))]
    for file in bench.chance.sample(files, 2):
        os.truncate(file, file.stat().st_size // 2)
        bench.damaged.add(file)
    remove(bench.project.out(bench.step))
    return True


FAULTS: dict[str, tuple[int, Callable[[Bench], bool]]] = {
    "SIGKILL": (30, partial(send, signal.SIGKILL)),
    "SIGKILL to the group": (10, partial(send, signal.SIGKILL, group=True)),
    "SIGTERM": (12, partial(send, signal.SIGTERM)),
    "SIGINT to the group": (10, partial(send, signal.SIGINT, group=True)),
    "SIGHUP": (8, partial(send, signal.SIGHUP)),
    "container killed": (5, partial(end_container, delete=False)),
    "container removed": (4, partial(end_container, delete=True)),
    "project disk full": (7, partial(fill_disk, cache=False)),
    "cache disk full": (7, partial(fill_disk, cache=True)),
    "server fault": (3, break_server),
    "damaged cache": (3, damage_cache),
    "engine killed": (1, kill_engine),
}
"""Each kind of fault, with its weight."""


@contextmanager
def private_engine(folder: Path) -> Iterator[Daemon]:
    """It has the usual engine's base, and the image that the tests share, so that nothing is built again."""
    probe = Project(folder / "probe", folder / "probe-cache").configure("")
    image = probe.run("image-cpu").step("image-cpu")["image"]
    (daemon := Daemon(folder / "engine")).start()
    try:
        target = docker.APIClient(daemon.host, version="auto", timeout=600)
        for name in (BOOTSTRAPPED, image):
            list(target.load_image(connect().new_client(600).get_image(name)))
        yield daemon
    finally:
        daemon.stop()
        unmount_engine_data(daemon)


def play(bench: Bench, rounds: int, seed: int) -> int:
    """Returns the number of rounds that failed."""
    hits, failures, tries, began = Counter[str](), 0, 0, time.monotonic()
    while hits.total() < rounds:
        bench.chance.seed(f"{seed} {tries}")
        if tries % COLD_EVERY == 0:
            start_cold(bench)
        tries += 1
        [kind] = bench.chance.choices(list(FAULTS), [weight for weight, _ in FAULTS.values()])
        bench.change("patched" if bench.chance.random() < WITH_SOURCE else "plain")
        try:
            hit = FAULTS[kind][1](bench)
            bench.finish(bench.start(), 0)
            bench.assert_nothing_is_left()
        except AssertionError as error:
            hit, failures = True, failures + 1
            print(f"FAILED: try {tries}, {kind}, step {bench.step}: {error}", flush=True)
            start_cold(bench)
        hits[kind] += hit
        if hit and (hits.total() % 20 == 0 or hits.total() == rounds):
            print(f"{hits.total()} faults in {tries} tries, {failures} failed, {time.monotonic() - began:.0f} s:")
            print("  " + ", ".join(f"{name} {hits[name]}" for name in FAULTS), flush=True)
    return failures


def start_cold(bench: Bench) -> None:
    for folder in (bench.project.cache, bench.project.root / ".pipeline", *bench.temporary.iterdir()):
        remove(folder)
    bench.damaged.clear()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # The runs must not inherit an ignored signal.
        signal.signal(number, signal.default_int_handler)
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder := Path(tempfile.mkdtemp(prefix="faults-")), ignore_errors=True)
        for disk in ("project", "cache"):
            stack.enter_context(small_disk(folder / disk, "size=40m"))
        server, daemon = stack.enter_context(serving(folder / "served")), stack.enter_context(private_engine(folder))
        failures = play(Bench(folder, server, daemon), arguments.rounds, arguments.seed)
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
