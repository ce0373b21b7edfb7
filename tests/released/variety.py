"""A project with every kind of image and step, only for planning. The fixtures hold its hashes: do not change it."""

CONFIGURATION = """\
[options]
debug = false

[sources.words]
url = "../words"
patches = "patches"

[downloads.data]
url = "data.bin"
sha256 = "0000000000000000000000000000000000000000000000000000000000000000"

[image]
packages = ["libfmt-dev"]

[targets]
cpu = {}
python = { python = "3.9", image = { pip = ["numpy<2"], index-url = "../simple", find-links = ["links"] } }
free-threaded = { python = "3.13t" }
platform = { platform = "manylinux_2_28", image.requirements = ["requirements.txt"] }
debian = { image.base = "debian:trixie-slim" }
alpine = { image.base = "alpine:3.20", python = "3.12" }
torch = { image.pip = ["pytest", "torch==2.11.0", "triton==3.6.0"] }
template = { image.template = "extra.j2", env.TARGET = "{{ target }}" }
musa = { device = "musa", archs = ["22"] }
musa-old = { device = "musa", toolkit = "3.1.1" }
cuda = { device = "cuda", archs = ["80", "90+PTX"] }
cuda-platform = { device = "cuda", toolkit = "12.2", platform = "manylinux_2_28" }
cuda-base = { device = "cuda", components = ["cudnn"], image.base = "nvidia/cuda:13.0.0-base-ubuntu24.04" }
cuda-no-components = { device = "cuda", toolkit = "11.8", image.pip = ["torch==2.7.1"] }
"""

for _toolkit in ("11.8", "12.8", "13.0"):
    for _name, _image in {
        "alone": "{}",
        "torch": '{ pip = ["torch==2.11.0"] }',
        "system": '{ pip = ["torch==2.11.0"], template = "system.j2" }',
        "variables": '{ pip = ["torch==2.11.0"], template = "variables.j2" }',
    }.items():
        CONFIGURATION += f"""
[targets.cuda{_toolkit[:2]}-{_name}]
device = "cuda"
toolkit = "{_toolkit}"
components = ["nccl", "cublas", "cuobjdump"]
image = {_image}
"""

CONFIGURATION += """
[steps.script]
when = "target in ('cpu', 'template', 'musa', 'cuda')"
run = "true"
env.DEBUG = "{{ options.debug }}"
image = { packages = ["jq"], pip = ["six"] }
fail-if-dirty = true
git = true
inputs = ["patches"]

[steps.sdist]
kind = "sdist"
config-settings = { b = "1", a = ["2", "3"] }

[steps.wheel]
kind = "wheel"
when = "target in ('cpu', 'platform')"
from-sdist = "sdist"
local-version = "{{ device }}"

[steps.pytest]
kind = "pytest"
when = "target == 'cpu'"
install = ["wheel"]
test-gpus = { "b" = 0, "a" = 0 }
test-timeout = 10

[steps.ctest]
kind = "ctest"
when = "target == 'cpu'"
needs = ["script"]

[steps.scripts]
kind = "scripts"
when = "target == 'cpu'"
scripts = { b = { run = "true", env = { Z = 1, A = "x" } }, a = { run = "false", when = "options.debug" } }

[steps.check]
kind = "check"
when = "target == 'cpu'"
needs = ["wheel"]
consumer.source = "main.cpp"

[steps.analyze]
kind = "analyze"
when = "target == 'cpu'"
files = ["main.cpp"]

[steps.publish]
kind = "publish"
needs = ["wheel", "sdist"]
"""

_EXTENDS = "{% extends device_template %}\n"

FILES = {
    "pipeline.toml": CONFIGURATION,
    ".gitignore": ".pipeline\n",
    "patches/0001.patch": "--- a/words.py\n+++ b/words.py\n@@ -1 +1 @@\n-a\n+b\n",
    "main.cpp": "int main() {}\n",
    "links/helper-1.0.tar.gz": "",
    "requirements.txt": "six  # A comment.\n-c constraints.txt\n",
    "constraints.txt": "six<2\n",
    "install.sh": "true\n",
    "extra.j2": _EXTENDS + "{% block extra %}\nCOPY install.sh /\nRUN bash /install.sh {{ device }}\n{% endblock %}",
    "system.j2": _EXTENDS + "{% block system %}\nRUN make-sdk {{ toolkit }}\n{% endblock %}",
    "variables.j2": _EXTENDS + "{% block system %}\nENV A=1 \\\n  B=2\nRUN install-packages jq\n{% endblock %}",
}
