"""Real libraries and packages for the tests, made with the host's compiler or fetched from PyPI."""

import base64
import hashlib
import io
import platform
import struct
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

MACHINE = platform.machine()
PYTHON = f"{sys.version_info.major}{sys.version_info.minor}"
SUFFIX = f".cpython-{PYTHON}-{MACHINE}-linux-gnu.so"
OLD_ABI = "-D_GLIBCXX_USE_CXX11_ABI=0"

PLAIN_C = "int answer(void) { return 42; }"
CALLER_C = "int answer(void); int ask(void) { return answer(); }"
LOAD = "import ctypes, pathlib\nlibrary = ctypes.CDLL(str(pathlib.Path(__file__).with_name('libuser.so')))\n"
HEADER = "#include <string>\nnamespace demo { int length(std::string); }\n"
CONSUMER = '#include "demo.h"\nint main() { return demo::length("ab") == 4 ? 0 : 1; }\n'


def cxx(namespace, function="length"):
    return f"#include <string>\nnamespace {namespace} {{ int {function}(std::string s) {{ return (s + s).size(); }} }}"


class Compiler:
    """Builds each distinct thing once."""

    def __init__(self, folder):
        self.folder = folder

    def object(self, source, *flags):
        language = "c++" if "<string>" in source or "namespace" in source else "c"
        return self._run("unit.o", ["g++", "-x", language, "-fPIC", "-c", *flags, "-"], source)

    def library(self, name, *parts, flags=()):
        """`parts` are source texts, objects and libraries."""
        inputs = [self.object(part) if isinstance(part, str) else part for part in parts or [PLAIN_C]]
        return self._run(name, ["g++", "-shared", f"-Wl,-soname,{name}", "-Wl,--as-needed", *inputs, *flags])

    def program(self, name, source="int main(void) { return 0; }", *libraries, flags=()):
        return self._run(name, ["gcc", self.object(source), *libraries, *flags])

    def with_section(self, name, section, content):
        data = ",".join(map(str, content))
        return self.library(name, f'__attribute__((section("{section}"), used)) const char code[] = {{{data}}};')

    def _run(self, name, command, source=""):
        output = self.folder / hashlib.sha256(repr((command, source)).encode()).hexdigest()[:16] / name
        if not output.exists():
            output.parent.mkdir(exist_ok=True)
            subprocess.run([*map(str, command), "-o", output], input=source, text=True, check=True)
        return output


def module(name="_core", extra=""):
    """The source of an extension module. It declares what it uses, because Python.h takes long to compile."""
    return f"""{extra}
        void *PyModuleDef_Init(void *);
        static struct {{ long base[5]; const char *name; long rest[7]; }} definition = {{{{1}}, "{name}"}};
        void *PyInit_{name}(void) {{ return PyModuleDef_Init(&definition); }}"""


def without_sections(data):
    return data[:40] + bytes(8) + data[48:60] + bytes(4) + data[64:]


def content(value):
    return value.read_bytes() if isinstance(value, Path) else value.encode() if isinstance(value, str) else value


def folder(root, files):
    for name, value in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content(value))
    return root


def zip_file(path, files):
    """Without dates, so that the fuzzers get the same bytes in every run."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, value in files.items():
            archive.writestr(zipfile.ZipInfo(name), content(value), zipfile.ZIP_DEFLATED)
    return path


def wheel(root, files, *, name="demo", version="1.0", tag=f"cp{PYTHON}-cp{PYTHON}-linux_{MACHINE}", requires=()):
    info = f"{name}-{version}.dist-info"
    headers = [
        f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        *(f"Requires-Dist: {r}\n" for r in requires),
    ]
    files = files | {
        f"{info}/METADATA": "".join(headers),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    digests = {
        path: base64.urlsafe_b64encode(hashlib.sha256(content(v)).digest()).decode() for path, v in files.items()
    }
    record = "".join(f"{path},sha256={digest.rstrip('=')},\n" for path, digest in digests.items())
    root.mkdir(parents=True, exist_ok=True)
    return zip_file(root / f"{name}-{version}-{tag}.whl", files | {f"{info}/RECORD": f"{record}{info}/RECORD,,\n"})


def tar_bytes(files, links=None, compression=""):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for name, target in (links or {}).items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
        for name, value in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content(value))
            archive.addfile(entry, io.BytesIO(content(value)))
    return buffer.getvalue()


def offload_bundle(*targets):
    """In the layout that clang documents for its offload bundler."""
    names = [b"host-x86_64-unknown-linux-gnu-", *(_offload_target(target).encode() for target in targets)]
    start = 32 + sum(24 + len(name) for name in names)
    entries = [struct.pack("<QQQ", start + 8 * i, 8 if i else 0, len(name)) + name for i, name in enumerate(names)]
    return b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(names)) + b"".join(entries) + b"codecode" * len(names)


def _offload_target(arch):
    return f"hipv4-amdgcn-amd-amdhsa--{arch}" if str(arch).startswith("gfx") else f"musa-mtgpu-mt-musa--mp_{arch}"


def fat_binary(sass=(), ptx=()):
    """In nvcc's layout. The slow tests compare the reader with cuobjdump on nvcc's own output."""
    kinds = [*((2, arch) for arch in sass), *((1, arch) for arch in ptx)]
    entries = ((kind, 64, 8, int(str(arch).rstrip("a")), 0x100000 * str(arch).endswith("a")) for kind, arch in kinds)
    body = b"".join(struct.pack("<H2xIQ12xI8xQ16x", *entry) + b"codecode" for entry in entries)
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def download(root, requirement, *platforms):
    """A wheel for Python 3.11, whichever Python runs the tests."""
    target = root / "-".join((requirement, *platforms))
    if not target.exists():
        options = [f"--platform={name}" for name in platforms] + ["--python-version=3.11"] * bool(platforms)
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
        subprocess.run([*pip, *options, "--dest", target, requirement], check=True)
    return next(target.glob("*.whl"))


def unzip(archive, root):
    with zipfile.ZipFile(archive) as opened:
        opened.extractall(root)
    return root
