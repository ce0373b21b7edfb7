from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest

from tests.support.packages import make_wheel
from tests.support.servers import serving

CUDA_13 = ['cuda-toolkit[cublas]==13.0.2; platform_system == "Linux"']
CUDA_12 = ['nvidia-cuda-runtime-cu12==12.8.90; platform_system == "Linux"']
EXTENSION = {"setup.py": "import torch\ntorch.cuda.is_available()", "csrc/k.cu": "#include <curand_kernel.h>"}


def torch(folder, version, requires=CUDA_13):
    return make_wheel(folder, "torch", version, requires=requires)


def pins(config):
    return {name: target.image.pip for name, target in config.targets.items()}


@pytest.mark.slow
@pytest.mark.parametrize(("version", "toolkit"), [("2.11.0", "13.0"), ("2.9", "12.8")])
def test_the_toolkit_is_the_one_in_the_metadata_of_that_torch(init, version, toolkit):
    torch(init.links, "2.11.0")
    torch(init.links, "2.9.0", CUDA_12)
    config = init(EXTENSION, "--torch", version)
    cuda = config.targets["cuda"]
    assert (cuda.toolkit, cuda.archs) == (toolkit, ("80", "90+PTX"))
    assert cuda.components == ("cublas", "curand", "cusolver", "cusparse")
    assert cuda.image.pip[0].startswith(f"torch=={version}")
    assert config.image.pip == ("numpy",)
    assert config.steps["build"].assume_gpu
    assert config.steps["check"].from_image == ("torch",)
    assert "the cpu target will download the CUDA build" in init.output


def test_a_cpu_build_among_the_links_serves_only_the_cpu_target(init):
    torch(init.links, "2.11.0")
    torch(init.links, "2.11.0+cpu", [])
    assert pins(init(EXTENSION)) == {"cpu": ("torch==2.11.0+cpu",), "cuda": ("torch===2.11.0",)}
    assert "will download" not in init.output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("offered", "fault", "used"), [("2.11.0", 0, True), ("2.10.0", 0, False), ("2.11.0", 1, False)]
)
def test_the_cpu_index_is_used_where_it_answers_and_has_the_version(init, tmp_path, offered, fault, used):
    torch(init.links, "2.11.0")
    torch(tmp_path / "cpu/torch", f"{offered}+cpu", [])
    with serving(tmp_path / "cpu") as server:
        server.faults = ["503"] * fault
        config = init(EXTENSION, env={"PIPELINE_TORCH_CPU_INDEX": server.url})
    assert pins(config) == {"cpu": ("torch==2.11.0" + "+cpu" * used,), "cuda": ("torch==2.11.0",)}
    assert (server.url in str(config.targets["cpu"].image.extra_index_url)) == used
    assert init.text.count(server.url) == used
    assert ("will download" in init.output) != used


@pytest.mark.slow
@pytest.mark.parametrize(("installed", "chosen"), [(None, "2.10.0"), ("2.9.0+cu128", "2.9.0"), ("2.11.0", "2.10.0")])
def test_the_default_is_the_installed_one_or_else_the_newest_allowed(init, installed, chosen):
    for version in ("2.9.0", "2.10.0", "2.10.1rc1", "2.11.0"):
        torch(init.links, version)
    files = {"pyproject.toml": '[build-system]\nrequires = ["torch>=2,<2.11"]'}
    if installed:
        info = f".venv/lib/python3.11/site-packages/torch-{installed}.dist-info/METADATA"
        files |= {".venv/pyvenv.cfg": "", info: f"Name: torch\nVersion: {installed}\n"}
    assert pins(init(files)) == {"cpu": (f"torch=={chosen}",)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "message"),
    [
        ("2.7.7", "no wheel of torch 2.7.7 for Python 3.11"),
        ("2.8.0", "cannot tell which CUDA toolkit torch 2.8.0 needs"),
        ("2.0.1", "built for CUDA 11.7, and images have CUDA 11.8, 12 or 13"),
        ("2.9.0", "no wheel of a CUDA build of torch 2.9.0"),
        ("1.13.0", "the project asks for torch>=2"),
        ("latest", "is not a version"),
    ],
)
def test_a_torch_that_cannot_be_used(init, version, message):
    torch(init.links, "2.8.0", [])
    torch(init.links, "2.9.0+cpu", [])
    torch(init.links, "2.0.1", ["nvidia-cuda-runtime-cu11 (==11.7.99)"])
    init(EXTENSION | {"pyproject.toml": '[project]\ndependencies = ["torch>=2"]'}, "--torch", version, expect=2)
    assert message in init.output
    assert not (init.root / "pipeline.toml").exists()


def test_an_index_that_does_not_answer(init, tmp_path):
    with serving(tmp_path) as server:
        server.faults = ["503"]
        init(EXTENSION, env={"PIP_NO_INDEX": "0", "PIP_INDEX_URL": server.url}, expect=3)
    assert "503" in init.output


class Ranges(SimpleHTTPRequestHandler):
    """An index that serves parts of a file, and no metadata files."""

    def end_headers(self):
        self.send_header("Accept-Ranges", "bytes")
        super().end_headers()

    def do_GET(self):
        if "Range" not in self.headers and self.path.endswith(".whl"):
            return self.send_error(403)
        if "Range" not in self.headers:
            return super().do_GET()
        whole = Path(self.translate_path(self.path)).read_bytes()
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        self.server.sent += last + 1 - first
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{last}/{len(whole)}")
        self.end_headers()
        self.wfile.write(whole[first : last + 1])


def test_without_metadata_files_only_a_part_of_the_wheel_is_read(init, tmp_path):
    make_wheel(tmp_path / "index/torch", "torch", "2.9.0", code="#" * 5_000_000, requires=CUDA_12)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Ranges, directory=tmp_path / "index")) as server:
        server.sent = 0
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        config = init(EXTENSION, env={"PIP_NO_INDEX": "0", "PIP_INDEX_URL": f"http://127.0.0.1:{server.server_port}"})
        server.shutdown()
    assert config.targets["cuda"].toolkit == "12.8"
    assert 0 < server.sent < 1_000_000
