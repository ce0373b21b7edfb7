"""Sends a marked value in by every way in, has steps of every kind spill them, and searches all that would leave."""

import base64
import bz2
import gzip
import io
import json
import lzma
import random
import socket
import string
import tarfile
import zipfile
from unittest.mock import ANY

from pipeline.common.compression import zstd
from tests.release.support import FILES
from tests.support.inprocess import call
from tests.support.projects import commit

WAYS = (
    *("secret", "long secret", "key in a secret file", "pass-env", "pass-env in flags", "pass-env URL", "source URL"),
    *("download URL", "option URL", "index", "index path", "extra index", "find-links", "proxy", "bare proxy"),
)
FORMS = ("plain", "base64", "name", "link", "zip", "tar.gz", "tar.gz in zip", "zip in tar.xz")

SPILL = r'''
    import base64, io, json, os, re, subprocess, sys, tarfile, zipfile
    from pathlib import Path

    HERE = Path(__file__).parent

    def seen():
        """Each value that the step can find, with its way in."""
        texts = [*os.environ.values(), (HERE / "pipeline.toml").read_text()]
        texts += [Path(os.environ["KEY_FILE"]).read_text()] if "KEY_FILE" in os.environ else []
        return {int(value[2:4]): value for value in re.findall(r"Mk\d\d[A-Za-z0-9]{20,}", " ".join(texts))}

    def packed(data, form):
        for layer in form.split(" in "):
            buffer = io.BytesIO()
            if layer == "zip":
                with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
                    archive.writestr("inner", data)
            elif layer.startswith("tar"):
                with tarfile.open(fileobj=buffer, mode="w:" + layer[4:]) as archive:
                    member = tarfile.TarInfo("inner")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))
            else:
                buffer.write(base64.encodebytes(data) if layer == "base64" else data)
            data = buffer.getvalue()
        return data

    def text():
        values = seen().values()
        forms = [f"{v} {v[:14]}...{v[-14:]} {base64.b64encode(b'u:' + v.encode()).decode()}" for v in values]
        return " ".join([*forms, *(f"{name}={value}" for name, value in os.environ.items())])

    def spill(step, *folders):
        """Prints all, and writes one into each folder. Returns whether the step is to fail."""
        way, form, fails = json.loads((HERE / "orders.json").read_text())[step]
        print(text())
        Path(os.environ["TOOL_WITNESS"], step).write_text(json.dumps(list(seen())))
        for folder in map(Path, folders) if way in seen() else ():
            value = seen()[way]
            if form == "name":
                (folder / value[:200]).write_text(value)
            elif form == "link":
                (folder / "spilt").is_symlink() or (folder / "spilt").symlink_to(value)
            else:
                (folder / "spilt").write_bytes(packed(f"{'padding ' * 40}token = {value}\n".encode(), form))
        return fails

    if __name__ == "__main__":
        if sys.argv[1] == "compile":  # For the build record. With -D, the wheel would be held back unsearched.
            Path("unit.c").write_text("int unit;")
            sys.exit(subprocess.call(["cc", "-c", "unit.c", *(f"-frandom-seed={v}" for v in seen().values())]))
        sys.exit(spill(*sys.argv[1:]))
'''
TESTS = """
    import os, pytest, spill

    @pytest.mark.parametrize("url", [f"https://ci:{value}@host.invalid/{way}" for way, value in spill.seen().items()])
    def test_it(url):
        assert not spill.spill("pytest", os.environ["PIPELINE_OUT"]), url + spill.text()

    @pytest.mark.skip(reason=" ".join(spill.seen().values()))
    def test_skipped():
        pass
"""
KINDS = {
    "bash": """run = 'python spill.py bash "$PIPELINE_OUT" "$PIPELINE_BUILD"'""",
    "wheel": 'kind = "wheel"\nprepare = "python spill.py wheel ."',
    "sdist": 'kind = "sdist"\nprepare = "python spill.py sdist ."\nenv.FORGET = "pipeline.toml"',
    "pytest": 'kind = "pytest"\nworkers = 1',
    "scripts": """kind = "scripts"\nscripts.one.run = 'python spill.py scripts "$PIPELINE_OUT"'""",
    "ctest": 'kind = "ctest"\nneeds = ["cmake"]',
    "check": 'kind = "check"\nneeds = ["wheel"]\nscripts = ["probe.py"]\ninputs = ["*.py", "*.toml", "orders.json"]',
    "analyze": """kind = "analyze"\nrun = 'python spill.py analyze "$PIPELINE_OUT"'""",
}
_CMAKE = 'cmake -S . -B "$PIPELINE_BUILD" && cp -a "$PIPELINE_BUILD/." "$PIPELINE_OUT"'
_GIVEN = 'network = true\ncache = true\npass-env = ["TOOL_*"]\n'
_SECRETS = 'secrets = ["TOKEN", "LONG"]\nsecret-files = ["KEY_FILE"]\n'
_PROJECT = {
    "spill.py": SPILL,
    "test_it.py": TESTS,
    "probe.py": """
        import os, sys
        sys.path.append(os.environ["PIPELINE_SRC"])
        import spill
        assert not spill.spill("check", os.environ["PIPELINE_OUT"]), spill.text()
    """,
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.20)
        project(spill NONE)
        enable_testing()
        add_test(NAME spill COMMAND sh -c "python $PIPELINE_SRC/spill.py ctest $PIPELINE_OUT")
    """,
    **FILES,
    "backend.py": FILES["backend.py"].replace(
        "            with zipfile.ZipFile(",
        '            files |= {p.name: p.read_bytes() for p in (*Path().glob("Mk*"), Path("spilt")) if p.is_file()}\n'
        '            os.system("python spill.py compile")\n'
        "            with zipfile.ZipFile(",
    ),
}


def _mark(chance, way):
    length = 700 if way == "long secret" else 28
    return f"Mk{WAYS.index(way):02}" + "".join(chance.choices(string.ascii_letters + string.digits * 2, k=length))


def leaks(project, seed, kinds=tuple(KINDS), orders=None):
    """Each (way in, file) that got out, and the folder of what left. An order is (way in, form, whether it fails)."""
    chance, top = random.Random(seed), project.root.parent
    marks = {way: _mark(chance, way) for way in WAYS}
    drawn = {
        kind: (chance.choice([*WAYS, *[None] * 10]), chance.choice(FORMS), chance.random() < 0.2) for kind in KINDS
    }
    orders = {kind: (way and WAYS.index(way), *rest) for kind, (way, *rest) in (drawn | (orders or {})).items()}
    (top / "key.json").write_text(json.dumps({"type": "account", "key": marks["key in a secret file"]}, indent=1))
    (left := top / "left").mkdir()
    (left / "remote").mkdir()
    (witness := top / "witness").mkdir()
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{refusing.getsockname()[1]}"
        env = {
            "TOKEN": marks["secret"],
            "LONG": marks["long secret"],
            "KEY_FILE": str(top / "key.json"),
            "TOOL_WITNESS": str(witness),
            "TOOL_MODE": marks["pass-env"],
            "TOOL_FLAGS": f"-O2 -DLICENCE={marks['pass-env in flags']}",
            "TOOL_URL": f"db://ci:{marks['pass-env URL']}@{host}/x",
            "PIP_INDEX_URL": f"http://ci:{marks['index']}@{host}/{marks['index path']}/simple",
            "PIP_EXTRA_INDEX_URL": f"http://{marks['extra index']}@{host}/simple",
            "PIP_FIND_LINKS": f"http://{host}/links?token={marks['find-links']}",
            "https_proxy": f"http://ci:{marks['proxy']}@{host}",
            "all_proxy": f"ci:{marks['bare proxy']}@{host}",
            "PIPELINE_REMOTE_CACHE": (left / "remote").as_uri(),
            "GITHUB_ACTIONS": "true",
            "GITHUB_STEP_SUMMARY": str(left / "summary.md"),
        }
        config = f'[image]\n[options]\nserver = ""\n[sources.up]\nurl = "http://ci:{marks["source URL"]}@{host}/up"\n'
        config += f'[downloads.data]\nurl = "http://{host}/data?sig={marks["download URL"]}"\nsha256 = "{"0" * 64}"\n'
        for kind in kinds:
            has_secrets = kind == kinds[0] or orders[kind][0] in (0, 1, 2) or chance.random() < 0.3
            config += f"[steps.{kind}]\n{KINDS[kind]}\nsources = []\ndownloads = []\n{_GIVEN}"
            config += _SECRETS if has_secrets else ""
        if "ctest" in kinds:
            config += f"[steps.cmake]\nsources = []\ndownloads = []\nrun = {_CMAKE!r}\n"
        shipped = [kind for kind in ("wheel", "sdist") if kind in kinds]
        config += f'[steps.publish]\nkind = "publish"\nneeds = {json.dumps(shipped)}\n' if shipped else ""
        commit(project.configure(config, _PROJECT | {"orders.json": json.dumps(orders)}).root)

        flags = ["--runtime", "host", "--keep-going", "--set", f"server=https://ci:{marks['option URL']}@{host}"]
        commands = [
            ["run", "ci-cpu", *flags, "--dry-run"],
            ["run", "ci-cpu", *flags, "--push-cache", "--export", left / "export", "--export-cache", left / "cache"],
            ["report", left / "export", "--output", left / "report"],
            *([["run", "publish", *flags, "--publish-despite", "untested"]] if shipped else []),
        ]
        (left / "console").write_text("".join(call(project, *each, env=env, expect=ANY) for each in commands))
    saw = {file.name: json.loads(file.read_text()) for file in witness.iterdir()}
    assert {*kinds} - {"check"} <= saw.keys(), (left / "console").read_text()  # A check waits for its wheel.
    assert len(saw[kinds[0]]) == len(WAYS)
    folders = [left, project.root / ".pipeline/runs", project.root / ".pipeline/out/publish"]
    found = set()
    for path in (path for folder in folders for path in folder.rglob("*")):
        content = bytes(path.readlink()) if path.is_symlink() else path.read_bytes() if path.is_file() else b""
        everything = b"\0".join([bytes(path), *_opened(content)]).replace(b"\n", b"")
        found |= {(way, str(path.relative_to(top))) for way, mark in marks.items() if _shows(everything, mark)}
    return sorted(found), left


def _shows(data, mark):
    """Whether 12 of its characters are there, at its start, middle or end, as they are or in base64."""
    pieces = [mark[at:][:12] for at in (0, len(mark) // 2, len(mark) - 12)]
    encoded = [base64.b64encode(mark[at:][:12].encode()).decode() for at in (4, 5, 6)]
    return any(piece.encode() in data for piece in (*pieces, *encoded))


def _opened(data):
    """The bytes, and all that the standard library finds inside them."""
    yield data
    magics = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma, b"\x28\xb5\x2f\xfd": zstd}
    for magic, module in magics.items():
        if data.startswith(magic):
            yield from _opened(module.decompress(data))
            return
    if tarfile.is_tarfile(io.BytesIO(data)):
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                yield from _opened(archive.extractfile(member).read())
    elif data[64:67] == b'\n{"':  # An object of the remote cache: a checksum, a header, and the files.
        _, header, files = data.split(b"\n", 2)
        for size in json.loads(header)["sizes"].values():
            yield from _opened(files[:size])
            files = files[size:]
    elif zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for name in archive.namelist():
                yield from _opened(archive.read(name))
