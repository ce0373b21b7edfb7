"""What the loader, auditwheel or abi3audit refuses fails, and what works passes."""

import struct
import subprocess
import sys

import pytest

from pipeline.steps.check import formats
from tests.check.artifacts import (
    CALLER_C,
    MACHINE,
    PYTHON,
    SUFFIX,
    folder,
    module,
    unzip,
    wheel,
    without_sections,
)

TAG = f"py3-none-manylinux_2_36_{MACHINE}"
CORE = f"demo/_core{SUFFIX}"
LEFT_OUT = "int kernel_left_out(void); void *table = kernel_left_out;"
WARNS = "try:\n    from . import _core\nexcept ImportError as error:\n    print(error)\n"
MAIN = "int answer(void); int main(void) { return answer() != 42; }"


def loader_says(library):
    code = "import ctypes, sys; ctypes.CDLL(sys.argv[1])"
    return subprocess.run([sys.executable, "-IS", "-c", code, library], capture_output=True, text=True).stderr


def program_headers(data, kind):
    (start,), (size, count) = struct.unpack_from("<Q", data, 32), struct.unpack_from("<HH", data, 54)
    return [at for at in range(start, start + size * count, size) if struct.unpack_from("<I", data, at)[0] == kind]


def test_a_misaligned_segment_fails(compiler, only, tmp_path):
    data = bytearray(compiler.library("libplain.so").read_bytes())
    last = program_headers(data, 1)[-1]
    offset, length = struct.unpack_from("<Q16xQ", data, last + 8)
    moved = len(data) + (offset + 256 - len(data)) % 4096
    data += bytes(moved - len(data)) + data[offset : offset + length]
    struct.pack_into("<Q", data, last + 8, moved)
    library = folder(tmp_path, {"libplain.so": bytes(data)}) / "libplain.so"
    assert "aligned" in loader_says(library)
    assert "a LOAD segment is misaligned" in only("format", library).detail


@pytest.mark.parametrize(("page", "status"), [(4096, "failed"), (16384, "failed"), (65536, "passed")])
def test_an_aarch64_library_must_fit_the_largest_pages(compiler, only, tmp_path, page, status):
    data = bytearray(compiler.library("libplain.so", flags=[f"-Wl,-z,max-page-size={page}"]).read_bytes())
    struct.pack_into("<H", data, 18, 183)
    result = only("format", wheel(tmp_path, {"libplain.so": bytes(data)}, tag="py3-none-manylinux2014_aarch64"))
    assert (result.status, "64 KiB" in result.detail) == (status, status == "failed")


def test_an_executable_stack_fails_a_library_and_not_a_program(compiler, only, tmp_path):
    flags = ["-Wl,-z,execstack"]
    assert "executable stack" in only("format", compiler.library("libplain.so", flags=flags)).detail
    assert only("format", compiler.program("tool", flags=flags)).status == "passed"
    data = bytearray(compiler.library("libplain.so").read_bytes())
    struct.pack_into("<I", data, program_headers(data, 0x6474E551)[0], 0)
    assert "executable stack" in only("format", folder(tmp_path, {"libsilent.so": bytes(data)})).detail


def test_what_dlopen_refuses_fails(compiler, only):
    for library in (compiler.library("libplain.so", flags=["-Wl,-z,nodlopen"]), compiler.program("tool.so")):
        assert "OSError" in loader_says(library)
        assert only("format", library).status == "failed"


def test_what_auditwheel_refuses_fails(compiler, only, tmp_path):
    refused = {
        "x86-64-v3": {"libk.so": compiler.library("libk.so", flags=["-Wl,-z,x86-64-v3"])},
        "purelib": {"demo-1.0.data/purelib/libk.so": compiler.library("libplain.so")},
        "PyFPE_jbuf": {"libk.so": compiler.library("libk.so", "extern int PyFPE_jbuf; int *p = &PyFPE_jbuf;")},
        "not the loader": {"tool": compiler.program("tool", flags=["-Wl,--dynamic-linker=/nix/ld-linux-x86-64.so.2"])},
    }
    for why, files in refused.items():
        assert why in only("platform-tag", wheel(tmp_path, files, tag=TAG)).detail


def test_programs_are_checked(compiler, check, tmp_path):
    files = {"demo/libplain.so": compiler.library("libplain.so")}
    files["demo/bin/tool"] = compiler.program("tool", MAIN, compiler.library("libgone.so"))
    report = check("--static", wheel(tmp_path, files, tag=f"py3-none-manylinux_2_17_{MACHINE}"))
    assert report.named("failed") == {"platform-tag", "dependencies"}
    assert "demo/bin/tool needs libgone.so" in report["dependencies"].detail
    report = check("--static", wheel(tmp_path, {"demo-1.0.data/scripts/tool": compiler.program("tool")}, tag=TAG))
    assert (report.code, report["format"].detail) == (0, f"1 whole ELF program for {MACHINE}")
    assert ("symbols" in report.checks, report["dependencies"].facts["symbols"]["undefined"]) == (False, {})


@pytest.mark.parametrize(
    ("program", "library", "rpath", "status"),
    [
        ("demo-1.0.data/scripts/tool", "demo-1.0.data/data/lib", "../lib", "passed"),
        ("demo-1.0.data/scripts/tool", "demo", f"../lib/python3.{PYTHON[1:]}/site-packages/demo", "passed"),
        ("demo-1.0.data/scripts/tool", "demo", "../lib/python3.1/site-packages/demo", "failed"),
        ("demo-1.0.data/scripts/tool", "demo", "../../demo", "failed"),
        ("demo/tool", "demo-1.0.data/data/lib", "../../..", "passed"),
        ("demo/tool", "demo/lib", "../../site-packages/demo/lib", "passed"),
        ("demo/tool", "demo/lib", ".", "failed"),
        ("demo/test_tool", "demo/lib", ".", "passed"),
    ],
)
def test_paths_are_those_of_the_installed_wheel(compiler, only, tmp_path, program, library, rpath, status):
    plain = compiler.library("libplain.so")
    tool = compiler.program("tool", MAIN, plain, flags=[f"-Wl,-rpath,$ORIGIN/{rpath}"])
    assert only("dependencies", wheel(tmp_path, {program: tool, f"{library}/libplain.so": plain})).status == status


@pytest.mark.parametrize(
    ("user", "code", "status"),
    [
        ("demo/plugins/libuser.so", "", "passed"),
        ("demo/plugins/libuser.so", "CDLL(here / 'plugins/libuser.so')", "failed"),
        (CORE, "from . import _core", "failed"),
        (CORE, "CDLL(here / '_C/libplain.so'); from . import _core", "passed"),
    ],
)
def test_a_library_may_be_loaded_first(compiler, only, tmp_path, user, code, status):
    plain = compiler.library("libplain.so")
    files = {"demo/_C/libplain.so": plain, user: compiler.library("libuser.so", module(extra=CALLER_C), plain)}
    assert only("dependencies", wheel(tmp_path, files | {"demo/__init__.py": code})).status == status


def test_a_dependency_brings_its_own_dependencies(compiler, only, tmp_path):
    cublas = compiler.library("libcublas.so.12")
    artifact = wheel(tmp_path, {"libuser.so": compiler.library("libuser.so", CALLER_C, cublas)}, requires=["torch"])
    assert only("dependencies", artifact).facts["needs"]["libuser.so"] == {"libcublas.so.12": "dependency torch"}
    for requires, status in (["nvidia-cublas-cu12"], "passed"), ([], "failed"):
        torch = wheel(tmp_path, {}, name="torch", requires=requires)
        assert only("dependencies", artifact, "--dependency", torch).status == status


@pytest.mark.parametrize(
    ("rpath", "status"),
    [
        ("/opt/rocm/lib:/usr/local/cuda-12.4/lib64", "passed"),
        ("/opt/build/lib", "failed"),
        ("/usr/local/cuda/lib64/stubs", "failed"),
    ],
)
def test_a_vendors_folder_is_not_the_build_machines(compiler, only, rpath, status):
    assert only("rpath", compiler.library("libplain.so", flags=[f"-Wl,-rpath,{rpath}"])).status == status


@pytest.mark.parametrize(
    ("tag", "file", "why"), [("py3-none-any", "demo.py", "pure Python"), ("py3-none-win_amd64", "demo.pyd", "Windows")]
)
def test_it_says_why_nothing_was_checked(check, tmp_path, tag, file, why):
    report = check("--static", wheel(tmp_path, {file: "MZ"}, tag=tag))
    assert {why in result.detail for result in report.checks.values()} == {True}


def test_an_extension_that_cannot_load_fails_although_the_package_only_warns(compiler, check, tmp_path):
    files = {"demo/__init__.py": WARNS, CORE: compiler.library("m.so", module(extra=LEFT_OUT))}
    files["demo/_ops.so"] = compiler.library("o.so", "namespace demo { int add(int); } auto p = demo::add;")
    files[f"demo/fine{SUFFIX}"] = compiler.library("f.so", module("fine"))
    files[f"demo/optional/_fine{SUFFIX}"] = compiler.library("f.so", module("_fine"))
    files[f"demo/renamed{SUFFIX}"] = compiler.library("f.so", module("fine"))
    files["demo/optional/__init__.py"] = "import an_optional_package"
    report = check(wheel(tmp_path, files), "--runtime=host")
    assert (report.named("failed"), report["imports"].status) == ({"symbols", "extensions"}, "passed")
    assert report["symbols"].facts["undefined"] == {CORE: ["kernel_left_out"], "demo/_ops.so": ["demo::add(int)"]}
    core, ops, renamed = report["extensions"].facts["faults"]
    assert "PyInit_renamed" in renamed
    assert ("symbol: kernel_left_out" in core, "symbol: demo::add(int)" in ops) == (True, True)


ON_LOAD = "#include <stdio.h>\n#include <stdlib.h>\n__attribute__((constructor)) static void on_load(void) {{ {} }}"
CLASHES = 'if (getenv("TAKEN")) abort();'
LOADS_CUDA = "load('_ops_cuda.so')"


def check_two_builds(compiler, check, tmp_path, on_load, code):
    """PyTorch crashes when a second library registers the same operator. The variable stands for its registry."""
    prelude = "import ctypes, os\nload = lambda name: ctypes.CDLL(f'{__path__[0]}/{name}')\n"
    files = {
        "demo/__init__.py": prelude + code,
        "demo/libcore.so.1": compiler.library("libcore.so.1", ON_LOAD.format('setenv("READY", "1", 1);')),
        "demo/_ops_cuda.so": compiler.library("_ops_cuda.so", ON_LOAD.format('setenv("TAKEN", "1", 1);')),
        "demo/_ops_cpu.so": compiler.library("_ops_cpu.so", ON_LOAD.format(on_load)),
    }
    return check(wheel(tmp_path, files), "--runtime=host", "--only=extensions")["extensions"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("on_load", "code"),
    [
        (CLASHES, LOADS_CUDA),
        ('if (getenv("TAKEN")) *(volatile int *)0 = 1;', LOADS_CUDA),
        (f'{CLASHES} if (!getenv("READY")) abort();', f"load('libcore.so.1'); {LOADS_CUDA}"),
    ],
)
def test_a_package_may_load_one_of_two_builds_and_the_result_names_them(compiler, check, tmp_path, on_load, code):
    result = check_two_builds(compiler, check, tmp_path, on_load, code)
    assert result.status == "passed"
    assert "demo._ops_cpu was loaded in place of _ops_cuda.so" in result.detail


@pytest.mark.slow
@pytest.mark.parametrize(
    ("on_load", "code"),
    [
        (CLASHES, f"{LOADS_CUDA}; load('_ops_cpu.so')"),
        (CLASHES, "os.environ['TAKEN'] = '1'"),
        (CLASHES, f"os.environ['TAKEN'] = '1'; {LOADS_CUDA}"),
        (f"{CLASHES} exit(0);", LOADS_CUDA),
        (f"{CLASHES} atexit(abort);", LOADS_CUDA),
        ("abort();", LOADS_CUDA),
    ],
)
def test_a_library_that_crashes_fails_unless_it_works_in_place_of_another(compiler, check, tmp_path, on_load, code):
    assert check_two_builds(compiler, check, tmp_path, on_load, code).status == "failed"


def test_a_library_may_need_what_its_package_loads(compiler, check, tmp_path):
    assert check_two_builds(compiler, check, tmp_path, 'if (!getenv("TAKEN")) abort();', LOADS_CUDA).status == "passed"


def test_the_cause_of_a_crash_is_shown_although_a_long_backtrace_follows(compiler, check, tmp_path):
    crash = 'fputs("registered twice\\n", stderr); for (int i = 0; i < 500; i++) fputs("frame\\n", stderr); abort();'
    assert "registered twice" in check_two_builds(compiler, check, tmp_path, crash, "").detail


@pytest.mark.parametrize(
    ("symbol", "needed", "status"),
    [
        ("cos", "libz.so.1", "passed"),
        ("deflate", "libz.so.1", "passed"),
        ("launch", "libz.so.1", "failed"),
        ("launch", "libvendor.so", "passed"),
        ("_ZN4demo6launchEv", "libvendor.so", "failed"),
        ("__cudaRegisterLinkedBinary_1_add_cu", "libtorch_cpu.so", "failed"),
        ("_ZN2at5emptyEv", "libtorch_cpu.so", "passed"),
        ("_Z8add_cudaN2at6TensorE", "libtorch_cpu.so", "failed"),
        ("_ZNSt8ios_base4InitC1Ev", "libz.so.1", "failed"),
    ],
)
def test_what_a_library_that_is_not_at_hand_may_define(compiler, only, tmp_path, symbol, needed, status):
    source = f'extern char used __asm__("{symbol}"); void *p = &used;'
    library = compiler.library(
        "m.so", module(extra=source), flags=["-nostdlib", "-Wl,--no-as-needed", compiler.library(needed)]
    )
    assert only("symbols", wheel(tmp_path, {CORE: library})).status == status


def test_a_build_against_another_version_of_a_dependency_fails(compiler, only, tmp_path):
    old, new = (
        compiler.library("libc10.so", f"namespace c10 {{ int f({kind}) {{ return 1; }} }}") for kind in ("int", "long")
    )
    user = compiler.library("libuser.so", "namespace c10 { int f(int); } auto p = c10::f;", old)
    artifact = wheel(tmp_path, {"demo/libuser.so": user}, requires=["torch"])
    assert "not verified: 1 symbol" in only("symbols", artifact).detail
    for library, undefined in (old, {}), (new, {"demo/libuser.so": ["c10::f(int)"]}):
        torch = wheel(tmp_path, {"torch/lib/libc10.so": library}, name="torch")
        assert only("symbols", artifact, "--dependency", torch).facts["undefined"] == undefined


def test_a_bundled_library_must_have_the_symbol_version(compiler, only, tmp_path):
    folder(tmp_path, {name: f"{name} {{ global: *; }};" for name in ("V_1", "V_2")})
    old, new = (compiler.library("libv.so", flags=[f"-Wl,--version-script={tmp_path / v}"]) for v in ("V_1", "V_2"))
    files = {"libv.so": old, "libuser.so": compiler.library("libuser.so", CALLER_C, new, flags=["-Wl,-rpath,$ORIGIN"])}
    assert "V_2' not found" in loader_says(folder(tmp_path, files) / "libuser.so")
    assert "needs version V_2 of libv.so" in only("symbols", tmp_path).detail


def test_symbols_are_read_without_section_headers(compiler, tmp_path):
    library = compiler.library("libuser.so", CALLER_C, "int one, two, three;", flags=["-Wl,--hash-style=gnu"])
    bare = formats.read("a.so", folder(tmp_path, {"a.so": without_sections(library.read_bytes())}) / "a.so")
    assert formats.exports(bare) == {b"ask", b"one", b"two", b"three"}
    assert "answer" in {symbol.name for symbol in formats.imports(bare)}


@pytest.mark.parametrize(
    ("python", "function", "why"),
    [
        ("38", "PyType_GetQualName", "uses the newer PyType_GetQualName (3.11)"),
        ("311", "PyType_GetQualName", "within the stable ABI of Python 3.11"),
        ("311", "_PyObject_GetDictPtr", "_PyObject_GetDictPtr, which the stable ABI does not have"),
    ],
)
def test_an_abi3_wheel_keeps_to_the_stable_abi(compiler, check, tmp_path, python, function, why):
    library = compiler.library("m.so", module(extra=f"int {function}(void); void *p = {function};"))
    report = check("--static", wheel(tmp_path, {"demo/_core.abi3.so": library}, tag=f"cp{python}-abi3-linux_{MACHINE}"))
    assert (report.code, why in report["stable-abi"].detail) == (0 if "within" in why else 1, True)


def test_a_module_for_one_python_in_an_abi3_wheel_is_held_to_the_stable_abi_too(compiler, only, tmp_path):
    library = compiler.library("m.so", module(extra="int _PyObject_GetDictPtr(void); void *p = _PyObject_GetDictPtr;"))
    files = {f"demo/_core.cpython-310-{MACHINE}-linux-gnu.so": library}
    assert only("stable-abi", wheel(tmp_path, files, tag=f"cp310-abi3-linux_{MACHINE}")).status == "failed"


def test_mach_o_symbols_are_read(universal_wheel, only, tmp_path):
    name = "markupsafe/_speedups.cpython-311-darwin.so"
    data = (unzip(universal_wheel, tmp_path) / name).read_bytes()
    assert only("symbols", universal_wheel).status == "passed"
    renamed = wheel(tmp_path, {"_speedups.abi3.so": data}, tag="cp38-abi3-macosx_10_9_universal2")
    assert "PyUnicode_New" in only("stable-abi", renamed).detail
    broken = folder(tmp_path / "broken", {name: data.replace(b"_PyUnicode_New", b"__Z8left_outii")})
    assert only("symbols", broken).facts["undefined"] == {name: ["left_out(int, int)"]}
