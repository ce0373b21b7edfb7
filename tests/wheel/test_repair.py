"""What a wheel step does after the build, on the host with its own compiler, auditwheel and patchelf."""

import platform
import random
import subprocess
import sys
import zipfile

import pytest
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from pipeline.steps.wheel.agent import wheel_archive
from tests.support.built_wheels import package
from tests.support.inprocess import call
from tests.support.packages import make_wheel
from tests.support.projects import commit

TAG = f"manylinux_2_28_{platform.machine()}"
LIBRARY = """
library() {  # PATH CODE FLAGS...
  mkdir -p "$(dirname "$1")"
  echo "$2" | cc -g -w -shared -fPIC -xc - -xnone -o "$1" -Wl,--no-as-needed,-soname,"${1##*/}" "${@:3}"
}
"""
CONFIG = '[targets.cpu]\nplatform = "manylinux_2_28"\n[steps.build]\nkind = "wheel"\n'


def configure(project, script, config=CONFIG, requires=()):
    return project.configure(config, package(LIBRARY + script, platform="any", requires=requires))


def output(*command):
    return subprocess.check_output(command, text=True).strip()


@pytest.mark.slow
def test_it_bundles_only_what_neither_the_driver_nor_a_dependency_has(run, offline, tmp_path):
    """The name of pyzed suggests that it has libzed, but its list of files says that it does not."""
    subprocess.run(["bash", "-c", f"{LIBRARY} library libbig.so 'int big() {{ return 4; }}'"], cwd=tmp_path, check=True)
    make_wheel(offline.root / "wheels", "holder", files={"holder/lib/libbig.so": (tmp_path / "libbig.so").read_bytes()})
    make_wheel(offline.root / "wheels", "middle", requires=["holder"])
    make_wheel(offline.root / "wheels", "pyzed")
    script = """
        big=$(python -c 'import holder; print(holder.__path__[0])')/lib
        library stubs/libcuda.so.1 'int driver() { return 0; }'
        library made/libzed.so.1 'int zed() { return 1; }' stubs/libcuda.so.1
        library demo/lib/libown.so 'int own() { return 2; }'
        library demo/_ext.so 'int sum() { return zed() + own() + big(); }' made/libzed.so.1 demo/lib/libown.so \
          "$big/libbig.so" -Wl,-rpath,"$PWD/stubs:$PWD/made:$PWD/demo/lib:$big"
    """
    keys = """
        install = ["wheels"]
        local-version = "{{ device }}-01"
        split-debug = true
        [steps.wheels]
        run = 'cp wheels/* "$PIPELINE_OUT"'
    """
    step = run(configure(offline, script, CONFIG + keys, ["middle", "pyzed"]), "build-cpu")["build"]
    assert (step.status, step.reason) == ("passed", None)
    (wheel,) = offline.out("build").glob("*.whl")
    assert wheel.name == step.findings.summary == f"demo-1.0+cpu.1-py3-none-{TAG}.whl"

    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "-f", offline.root / "wheels", "-t", site]
    subprocess.run([*install, wheel], check=True)
    assert [path.name.partition("-")[0] for path in (site / "demo.libs").iterdir()] == ["libzed"]
    assert "[$ORIGIN/lib:$ORIGIN/../holder/lib:$ORIGIN/../demo.libs]" in output("readelf", "-d", site / "demo/_ext.so")
    driver = next(offline.root.rglob("libcuda.so.1"))
    load = f"from ctypes import CDLL; CDLL({str(driver)!r}); print(CDLL({str(site / 'demo/_ext.so')!r}).sum())"
    assert output(sys.executable, "-c", load) == "7"
    call(offline, "check", wheel, "--only", "platform-tag,rpath")

    assert ".debug_info" not in output("readelf", "-S", site / "demo/_ext.so")
    (offline.out("build") / "debug/demo/_ext.so.debug").replace(site / "demo/_ext.so.debug")
    address = next(line for line in output("nm", "-D", site / "demo/_ext.so").splitlines() if line.endswith(" sum"))
    assert output("addr2line", "-e", site / "demo/_ext.so", address.split()[0]).endswith("<stdin>:1")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("library demo/a.so 'f() { gettid(); }'", "demo/a.so needs GLIBC_2.30 for gettid"),
        (
            "library x/libnew.so 'f() { gettid(); }'; library demo/a.so '' x/libnew.so -Wl,-rpath,$PWD/x",
            "The cause is a library that it must bundle",
        ),
        ("library x/liblost.so ''; library demo/a.so '' x/liblost.so", '"liblost.so" could not be located'),
    ],
    ids=["its own code is too new", "a bundled library is too new", "a library is not found"],
)
def test_a_wheel_that_cannot_be_made_portable_fails_with_the_cause(run, offline, script, reason):
    step = run(configure(offline, script), "build-cpu")["build"]
    assert step.status == "failed"
    assert reason in step.reason
    assert not list(offline.out("build").glob("*manylinux*"))


def test_the_name_of_nvccs_temporary_file_does_not_change_the_wheel(run, offline):
    wheels = []
    for process in ("00000007", "00000024"):
        name = f"tmpxft_{process}_00000000-6_k.cudafe1.c"
        script = f"echo 'static int v;' >{name}; cc -shared -Wl,--build-id=none {name} -o demo/k.so"
        run(configure(offline, script, '[steps.build]\nkind = "wheel"\nlocal-version = "a"'), "build-cpu")
        wheels += [wheel.read_bytes() for wheel in offline.out("build").glob("*+a-*.whl")]
    assert wheels[0] == wheels[1]


def test_a_pure_wheel_keeps_its_tag(run, offline):
    step = run(configure(offline, "touch demo/__init__.py"), "build-cpu")["build"]
    assert step.findings.summary == "demo-1.0-py3-none-any.whl"


def test_a_label_that_no_version_can_have_is_refused(run, offline):
    offline.configure('[steps.build]\nkind = "wheel"\nlocal-version = "cu 13"')
    assert "only letters and digits" in run(offline, "build-cpu")["build"].reason


@pytest.mark.parametrize("seed", range(20))
def test_the_bytes_depend_only_on_the_files_and_the_version_is_as_packaging_spells_it(tmp_path, seed):
    chance = random.Random(seed)
    version = chance.choice(["1.0", "2.1rc1", "1!3.dev4+gabc"])
    label = "".join(chance.choice(["Cu13", "007", "a"]) + chance.choice("-_.") for _ in range(3))[:-1]
    files = {"é, b.py": "1", "a/b.py": "2", "a.py": "3", f"pkg-{version}.data/scripts/tool": "4"}
    results = []
    for side in (tmp_path / "one", tmp_path / "other"):
        built = make_wheel(side, "pkg", version, files=dict(chance.sample(list(files.items()), len(files))))
        wheel_archive.unpack(built, side / "files")
        (side / "files/a.py").chmod(chance.choice([0o600, 0o664]))
        wheel = side / wheel_archive.add_local_version(side / "files", built.name, label)
        wheel_archive.pack(side / "files", wheel)
        results.append(wheel.read_bytes())
    assert results[0] == results[1]
    expected = str(Version(f"{version}{'.' if '+' in version else '+'}{label}"))
    assert wheel.name.split("-")[1] == str(parse_wheel_filename(wheel.name)[1]) == expected
    with zipfile.ZipFile(wheel) as archive:
        assert f"Version: {expected}\n" in archive.read(f"pkg-{expected}.dist-info/METADATA").decode()
        assert archive.read(f"pkg-{expected}.data/scripts/tool") == b"4"
        assert len(archive.read(f"pkg-{expected}.dist-info/RECORD").splitlines()) == len(archive.namelist())


@pytest.mark.slow
def test_a_bundled_library_brings_its_licence_or_the_step_says_that_it_lacks_one(run, offline, tmp_path):
    commit(tmp_path / "up", {"lib/up.c": "int up() { return 1; }", "COPYING": "The terms of upstream."})
    script = """
        mkdir -p sdk/lib made && echo "The terms of the vendor." >sdk/EULA.txt
        library sdk/lib/libsdk.so.1 'int sdk;'
        library made/libstray.so.1 'int stray;'
        cc -shared own.c -o made/libown.so
        cc -shared "$PIPELINE_SOURCE_UP/lib/up.c" -o made/libup.so
        library demo/_ext.so 'int ext;' -Lmade -lown -lup made/libstray.so.1 sdk/lib/libsdk.so.1 -l:libbz2.so.1.0 \\
          -Wl,-rpath,"$PWD/made:$PWD/sdk/lib"
    """
    project = configure(offline, script, f"{CONFIG}[sources.up]\nurl = '../up'")
    step = run(
        project.write({"own.c": "int own() { return 2; }", "LICENSE": "The terms of the project."}), "build-cpu"
    )["build"]
    assert (step.status, step.reason) == ("passed", None)
    with zipfile.ZipFile(next(offline.out("build").glob("*.whl"))) as wheel:
        names = [name for name in wheel.namelist() if "/licenses/" in name]
        texts = {name.rpartition("/")[2].partition("-")[0]: wheel.read(name).decode() for name in names}
    assert sorted(texts) == ["libbz2", "libown", "libsdk", "libup"]
    assert "Julian" in texts["libbz2"]
    assert "this project's own sources" in texts["libown"]
    assert texts["libsdk"].endswith("The terms of the vendor.\n")
    assert texts["libup"].endswith("The terms of upstream.")
    log = (offline.root / ".pipeline/runs/latest" / step.log).read_text()
    assert "warning: no licence file of the wheel names the bundled libstray.so.1. Unless" in log


@pytest.mark.slow
def test_a_wheel_that_links_to_torch_uses_its_renamed_openmp(run, offline, tmp_path):
    made = "library libc10.so 'int c10;'; library libgomp-1a2b3c4d.so.1 'void GOMP_parallel() {}'"
    subprocess.run(["bash", "-c", LIBRARY + made], cwd=tmp_path, check=True)
    files = {f"torch/lib/{path.name}": path.read_bytes() for path in tmp_path.glob("lib*.so*")}
    make_wheel(offline.root / "wheels", "torch", "2.5.0", files=files)
    script = """
        torch=$(python -c 'import torch; print(torch.__path__[0])')/lib
        library demo/_ext.so 'int ext;' "$torch/libc10.so" -lgomp
    """
    keys = "install = ['wheels']\n[steps.wheels]\nrun = 'cp wheels/* $PIPELINE_OUT'"
    step = run(configure(offline, script, CONFIG + keys, ["torch==2.5.0"]), "build-cpu")["build"]
    assert (step.status, step.reason) == ("passed", None)
    with zipfile.ZipFile(next(offline.out("build").glob("*.whl"))) as wheel:
        assert not [name for name in wheel.namelist() if "gomp" in name]
        assert "[libgomp-1a2b3c4d.so.1]" in output("readelf", "-d", wheel.extract("demo/_ext.so", tmp_path))
