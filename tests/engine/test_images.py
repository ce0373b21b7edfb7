import json
import os
import ssl
import subprocess

import pytest

from pipeline.runtimes.debian import BOOTSTRAPPED
from tests.support.packages import make_wheel
from tests.support.projects import IMAGE
from tests.support.servers import serving


def template(lines):
    return f"{{% extends device_template %}}\n{{% block extra %}}\n{lines}\n{{% endblock %}}\n"


@pytest.mark.slow
@pytest.mark.each_engine
def test_a_users_template_extends_ours_and_the_image_is_built_once(project, api):
    word = os.urandom(4).hex()
    files = {"t.j2": template("COPY tools/ /tools/\nRUN /bin/echo {{ target }} >> /tools/word"), "tools/word": word}
    project.write({"pipeline.toml": f'{IMAGE}template = "t.j2"\n[steps.look]\nrun = "cat /tools/word"', **files})
    ran = project.run("look-cpu")
    assert f"{word}cpu" in ran.output
    assert (ran.statuses["image-cpu"], project.run("image-cpu").statuses["image-cpu"]) == ("passed", "cached")
    api.remove_image(ran.step("image-cpu")["image"], noprune=True)  # The containerd store would prune shared layers.
    broken = project.write({"t.j2": template("RUN echo ERROR: no such thing; exit 4")}).run("look-cpu", expect=1)
    assert "ERROR: no such thing" in broken.step("image-cpu")["reason"]
    assert "trying again" not in broken.output


def test_a_base_that_cannot_be_pulled_is_the_machines_fault(project, tmp_path):
    with serving(tmp_path) as server:
        project.write({"pipeline.toml": f'[image]\nbase = "127.0.0.1:{server.server_port}/none:1"'})
        assert "pulling 127.0.0.1" in project.run("image-cpu", expect=3).step("image-cpu")["reason"]


@pytest.mark.slow
def test_the_hosts_ca_index_links_and_proxies_reach_the_build_and_no_credential_stays(project, tmp_path, api):
    key, certificate = tmp_path / "key.pem", tmp_path / "ca.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=tests -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    make_wheel(tmp_path / "index/np-private", "np_private")
    make_wheel(tmp_path / "links", "np_linked")
    password = f"pw{os.urandom(8).hex()}"
    config = """
        [image]
        pip = ["np_private", "np_linked"]
        template = "t.j2"
        [steps.use]
        run = "python -c 'import np_private, np_linked'; env"
    """
    project.write({"pipeline.toml": config, "t.j2": template('RUN echo "$all_proxy $PIP_EXTRA_INDEX_URL"')})
    with serving(tmp_path / "index", login=f"me:{password}", tls=tls) as server:
        env = {
            "PIP_EXTRA_INDEX_URL": server.url.replace("//", f"//me:{password}@"),
            "PIP_FIND_LINKS": str(tmp_path / "links"),
            "SSL_CERT_FILE": str(certificate),
            "all_proxy": f"http://me:{password}@127.0.0.1:9",
            "no_proxy": "*",
        }
        ran = project.run("use-cpu", env=env)
    assert "http://***@127.0.0.1:9 https://***@127.0.0.1" in ran.output
    tag = ran.step("image-cpu")["image"]
    layers = [api.inspect_image(layer["Id"]) for layer in api.history(tag) if layer["Id"] != "<missing>"]
    assert password not in ran.output + json.dumps([api.history(tag), layers])
    assert "ftp_proxy" not in json.dumps([api.history(tag), layers])
    search = ["grep", "-rIl", password, "/opt/pipeline", "/usr/local", "/etc", "/root", "/tmp", "/var"]
    container = api.create_container(tag, search, network_disabled=True)
    api.start(container)
    assert api.wait(container)["StatusCode"] == 1
    api.remove_container(container)
    api.remove_image(tag)
    for folder in (project.root, project.cache):
        assert not [file for file in folder.rglob("*") if file.is_file() and password.encode() in file.read_bytes()]


def test_a_base_without_the_musa_compiler_is_named(project):
    """tests/migrations and tests/devices run MUSA targets on a stand-in base and runtime."""
    project.write({"pipeline.toml": f'[targets.musa]\ndevice = "musa"\nimage.base = "{BOOTSTRAPPED}"'})
    assert "has no /usr/local/musa/bin/mcc" in project.run("image-musa", expect=1).step("image-musa")["reason"]


@pytest.mark.slow
def test_targets_for_two_pythons(project):
    project.configure("""
        [targets.old]
        python = "3.11"
        [targets.new]
        python = "3.12"
        [steps.build]
        run = 'python -m build --wheel --no-isolation --outdir "$PIPELINE_OUT"'
        [steps.check]
        kind = "check"
        needs = ["build"]
        assertions = ["import tiny; assert tiny.__name__ == 'tiny'"]
    """).write(
        {
            "setup.py": "from setuptools import *\n"
            'setup(name="tiny", version="1", ext_modules=[Extension("tiny", ["t.c"])])',
            "t.c": '#include <Python.h>\nstatic PyModuleDef d = {PyModuleDef_HEAD_INIT, "tiny"};\n'
            "PyMODINIT_FUNC PyInit_tiny(void) { return PyModule_Create(&d); }",
        }
    )
    project.run("ci-old", "ci-new")
    assert [os.listdir(project.out("build", target))[0].split("-")[2] for target in ("old", "new")] == [
        "cp311",
        "cp312",
    ]


@pytest.mark.slow
def test_cuda_12_has_nvcc_its_components_and_ccache(project):
    project.write(
        {
            "pipeline.toml": """
            [targets.cuda]
            device = "cuda"
            toolkit = "12.8"
            archs = [80]
            components = ["nvtx"]
            [steps.build]
            run = "nvcc --version; for _ in 1 2; do nvcc -arch=sm_$PIPELINE_ARCHS -c k.cu; done"
        """,
            "k.cu": "#include <nvtx3/nvToolsExt.h>\n__global__ void k(float* x) { *x = 1; }",
        }
    )
    ran = project.run("build-cuda")
    assert "release 12.8" in ran.output
    assert ran.step("build-cuda")["ccache"][0] >= 1
