import pytest

from pipeline.cli import main
from tests.check.artifacts import CALLER_C, MACHINE, PYTHON, cxx, folder, unzip, wheel


@pytest.fixture
def needing(compiler):
    """A library that needs one of the given name."""
    return lambda name, *flags: compiler.library("libuser.so.1", CALLER_C, compiler.library(name), flags=flags)


def test_a_library_resolves_only_where_the_loader_looks(compiler, needing, only, tmp_path):
    helper = {"demo.libs/libhelper.so.2": compiler.library("libhelper.so.2")}
    user = needing("libhelper.so.2", "-Wl,-rpath,$ORIGIN/../demo.libs")
    found = only("dependencies", wheel(tmp_path, helper | {"demo/libuser.so.1": user}))
    assert found.facts["needs"]["demo/libuser.so.1"]["libhelper.so.2"] == "package demo.libs/libhelper.so.2"
    misplaced = only("dependencies", wheel(tmp_path, helper | {"demo/deeper/libuser.so.1": user}))
    assert "no rpath leads" in misplaced.detail
    absent = only("dependencies", wheel(tmp_path, {"demo/libuser.so.1": user}))
    assert absent.detail.startswith("demo/libuser.so.1 needs libhelper.so.2, which is unresolved")


@pytest.mark.parametrize(("tags", "status"), [("--disable-new-dtags", "passed"), ("--enable-new-dtags", "failed")])
def test_rpath_is_inherited_and_runpath_is_not(compiler, needing, only, tmp_path, tags, status):
    middle = needing("libhelper.so.2")
    top = compiler.library(
        "top.so", "int ask(void); int top(void) { return ask(); }", middle, flags=[f"-Wl,{tags},-rpath,$ORIGIN/lib"]
    )
    files = {"top.so": top, "lib/libuser.so.1": middle, "lib/libhelper.so.2": compiler.library("libhelper.so.2")}
    assert only("dependencies", folder(tmp_path, files)).status == status


@pytest.mark.parametrize(
    ("library", "requires", "origin"),
    [
        ("libc10.so", ["torch>=2"], "dependency torch"),
        ("libc10.so", ["numpy"], "unresolved"),
        ("libc10.so", ['torch; extra == "gpu"'], "unresolved"),
        ("libcublas.so.12", ["nvidia-cublas-cu12; platform_system == 'Linux'"], "dependency nvidia-cublas-cu12"),
        ("libcublas.so.12", ["cuda-toolkit[cublas]"], "dependency cuda-toolkit"),
        ("libcublas.so.12", ["nvidia-cufft"], "unresolved"),
        ("libboost_system.so.1", ["libboost"], "dependency libboost"),
        ("libcuda.so.1", [], "driver"),
        ("libz.so.1", [], "platform"),
        ("libssl.so.3", [], "unresolved"),
    ],
)
def test_who_may_supply_a_library(needing, only, tmp_path, library, requires, origin):
    result = only("dependencies", wheel(tmp_path, {"libuser.so": needing(library)}, requires=requires))
    assert result.facts["needs"]["libuser.so"][library] == origin
    assert result.status == ("failed" if origin == "unresolved" else "passed")


def test_an_rpath_through_a_missing_folder_leads_nowhere(compiler, needing, only, tmp_path):
    user = needing("libhelper.so.2", "-Wl,-rpath,$ORIGIN/bin/../../demo.libs")
    files = {"demo/libuser.so": user, "demo.libs/libhelper.so.2": compiler.library("libhelper.so.2")}
    assert only("dependencies", wheel(tmp_path, files)).status == "failed"
    assert only("dependencies", wheel(tmp_path, files | {"demo/bin/notes": ""})).status == "passed"


def test_an_rpath_may_lead_into_a_folder_that_a_dependency_fills(needing, only, tmp_path):
    files = {"demo/libuser.so": needing("libQt.so.5", "-Wl,-rpath,$ORIGIN/runtime")}
    assert only("dependencies", wheel(tmp_path, files, requires=["demo-runtime"])).status == "passed"
    assert only("dependencies", wheel(tmp_path, files, requires=["numpy"])).status == "failed"
    own_folder = files | {"demo/runtime/notes": ""}
    assert only("dependencies", wheel(tmp_path, own_folder, requires=["demo-runtime"])).status == "failed"


def test_a_dependency_at_hand_is_opened_and_not_trusted_by_name(compiler, needing, only, tmp_path):
    artifact = wheel(tmp_path, {"libuser.so": needing("libc10.so")}, requires=["torch"])
    for library, status in (("libc10.so", "passed"), ("libplain.so", "failed")):
        torch = wheel(tmp_path, {f"torch/lib/{library}": compiler.library(library)}, name="torch")
        assert only("dependencies", artifact, "--dependency", torch).status == status


def test_the_user_may_allow_and_forbid_libraries(needing, only):
    library = needing("libOpenBLAS.so.0")
    assert only("dependencies", library, "--allow-library", "libopenblas*").status == "passed"
    forbidden = only("dependencies", library, "--allow-library", "*", "--forbid-library", "*openblas*")
    assert "needs libOpenBLAS.so.0, which is forbidden" in forbidden.detail


@pytest.mark.parametrize(
    ("glob", "status"),
    [
        ("demo::*", "failed"),
        ("demo::length", "failed"),
        ("_ZN4demo*", "failed"),
        ("__cxa_finalize", "failed"),
        ("*protobuf*", "passed"),
    ],
)
def test_forbidden_symbols(compiler, only, glob, status):
    library = compiler.library("libdemo.so.1", cxx("demo"), flags=["-s"])
    result = only("dependencies", library, "--forbid-symbol", glob)
    assert (result.status, "forbidden symbol" in result.detail) == (status, status == "failed")


def test_a_single_library_and_an_installed_folder_see_what_is_beside_them(compiler, needing, only, tmp_path):
    user = needing("libhelper.so.2", "-Wl,-rpath,$ORIGIN/../demo.libs")
    files = {"demo/libuser.so.1": user, "demo.libs/libhelper.so.2": compiler.library("libhelper.so.2")}
    site = unzip(wheel(tmp_path, files), tmp_path / "site")
    assert only("dependencies", site / "demo/libuser.so.1").status == "passed"
    assert only("dependencies", site / "demo").status == "passed"
    assert only("dependencies", folder(tmp_path / "loose", files) / "demo").status == "failed"


def test_mach_o_dependencies(macos_wheel, only, tmp_path):
    assert only("dependencies", macos_wheel).status == "passed"
    assert "forbidden" in only("dependencies", macos_wheel, "--forbid-library", "libjpeg*").detail
    assert "PyInit__imaging" in only("dependencies", macos_wheel, "--forbid-symbol", "PyInit__imaging").detail
    next(unzip(macos_wheel, tmp_path).glob("PIL/.dylibs/libtiff*")).unlink()
    assert "needs @loader_path/.dylibs/libtiff" in only("dependencies", tmp_path).detail


def test_the_listing_has_every_need_and_entry(needing, capsys):
    assert main(["check", "--only=dependencies,rpath", "--list", str(needing("libz.so.1", "-Wl,-rpath,$ORIGIN"))]) == 0
    printed = capsys.readouterr().out
    assert "libuser.so.1 needs libz.so.1: platform" in printed
    assert "libuser.so.1 searches $ORIGIN" in printed


@pytest.mark.parametrize(
    ("rpath", "why"),
    [
        ("$ORIGIN:${ORIGIN}/../lib:/usr/lib:/usr/local/lib", None),
        ("/opt/_internal/cpython-3.11.13/lib", None),
        ("/home/builder/build/lib", "/home/builder/build/lib is a folder of the build machine"),
        ("/usr/lib/../../tmp", "build machine"),
        ("$ORIGIN:", "empty entry"),
        ("$ORIGIN/lib64/stubs", "CUDA stubs"),
        ("ORIGIN/lib", "relative to the current folder"),
    ],
)
def test_rpath_entries(compiler, only, rpath, why):
    library = compiler.library("libplain.so.3", flags=[f"-Wl,-rpath,{rpath}"])
    result = only("rpath", library)
    assert result.status == ("failed" if why else "passed")
    assert (why or "none at fault") in result.detail
    assert only("rpath", library, "--allow-rpath", "*").status == "passed"


def test_a_mach_o_rpath_is_at_fault_once_it_is_searched(macos_wheel, only, tmp_path):
    assert only("rpath", macos_wheel).status == "passed"
    (library,) = unzip(macos_wheel, tmp_path).glob("PIL/.dylibs/libjpeg*")
    library.write_bytes(library.read_bytes().replace(b"/usr/lib/libSystem", b"@rpath/xxlibSystem"))
    assert "is a folder of the build machine" in only("rpath", library).detail


@pytest.mark.parametrize(
    ("platform", "why"),
    [
        ("manylinux_2_41", None),
        ("manylinux_2_30", None),
        ("manylinux_2_17", "GLIBC_2.25 for getrandom"),
        ("manylinux2014", "GLIBCXX_3.4.21 for _ZN"),
        (f"manylinux_2_17_{MACHINE}.manylinux_2_41", "GLIBC_2.25"),
        ("musllinux_1_2", "not the C library of musllinux_1_2"),
    ],
)
def test_symbol_versions_must_fit_the_tag(compiler, only, tmp_path, platform, why):
    source = "#include <sys/random.h>\nlong fill(void *p) { return getrandom(p, 1, 0); }"
    library = compiler.library("libnew.so", source, cxx("demo"))
    tag = f"cp{PYTHON}-cp{PYTHON}-{platform}_{MACHINE}"
    result = only("platform-tag", wheel(tmp_path, {"libnew.so": library}, tag=tag))
    assert result.status == ("failed" if why else "passed")
    assert (why or "within") in result.detail


@pytest.mark.parametrize(("binding", "status"), [("", "failed"), ("__attribute__((weak))", "passed")])
def test_a_symbol_that_the_policy_bars_may_be_used_weakly(compiler, only, binding, status):
    source = f"{binding} int _tr_align(void); int align(void) {{ return _tr_align(); }} {CALLER_C}"
    library = compiler.library("libuser.so", source, compiler.library("libz.so.1"))
    assert only("platform-tag", library, f"--platform-tag=manylinux_2_28_{MACHINE}").status == status


def test_a_plain_linux_tag_promises_nothing(compiler, only, tmp_path):
    result = only("platform-tag", wheel(tmp_path, {"libdemo.so": compiler.library("libdemo.so", cxx("demo"))}))
    assert result.status == "skipped"
    assert result.facts["fits"].startswith("manylinux_2_")


def test_the_macos_version_must_fit_the_tag(universal_wheel, only):
    assert only("platform-tag", universal_wheel).status == "passed"
    assert (
        "needs macOS 10.9 on x86_64"
        in only("platform-tag", universal_wheel, "--platform-tag=macosx_10_6_x86_64").detail
    )
