"""What a wheel must not hold, and what loading it must not do."""

import json

import pytest

from tests.check.artifacts import MACHINE, SUFFIX, module, wheel

HOST = ("--runtime", "host")
OPENMP = "void GOMP_parallel(void) {}"


@pytest.mark.parametrize(
    ("path", "source", "fails"),
    [
        ("demo/lib/libcuda.so.1", "int cuInit;", True),
        ("demo.libs/libnvidia-ml-1a2b3c4d.so.550.54", "int other;", True),
        ("demo/libgpu.so", "int cuInit;", True),
        ("demo/libshim.so", 'void *dlsym(void *, char *); void *cuInit() { return dlsym(0, "cuInit"); }', False),
        ("demo/libuser.so", "int cuInit(); int start() { return cuInit(); }", False),
        ("demo/lib/stubs/libcuda.so", "int cuInit;", False),
    ],
)
def test_a_driver_is_found_by_its_name_or_its_functions(compiler, check, tmp_path, path, source, fails):
    report = check("--static", wheel(tmp_path, {path: compiler.library(path.rpartition("/")[2], source)}))
    assert ("driver" in report.named("failed")) == fails


@pytest.mark.parametrize(
    ("soname", "requires", "theirs", "status"),
    [
        ("libgomp-1a2b3c4d.so.1", ["torch"], None, "failed"),
        ("libthreads.so", ["torch"], "libgomp.so.1", "failed"),
        ("libgomp.so.1", ["torch"], "libgomp-1a2b3c4d.so.1", "failed"),
        ("libgomp.so.1", ["torch"], "libgomp.so.1", "passed"),
        ("libgomp-1a2b3c4d.so.1", ["numpy", "torch; extra == 'test'"], None, "passed"),
    ],
)
def test_openmp_may_be_bundled_unless_torch_brings_another(compiler, only, tmp_path, soname, requires, theirs, status):
    artifact = wheel(tmp_path, {f"demo/{soname}": compiler.library(soname, OPENMP)}, requires=requires)
    torch = theirs and wheel(tmp_path, {f"torch/lib/{theirs}": compiler.library(theirs, OPENMP)}, name="torch")
    assert only("openmp", artifact, *(["--dependency", torch] if torch else [])).status == status


def test_links_that_became_copies_fail_and_two_builds_of_one_soname_do_not(compiler, only, tmp_path):
    one, other = (compiler.library("libx.so.1", f"int x = {n};") for n in (1, 2))
    result = only("copies", wheel(tmp_path, {"demo/libx.so": one, "demo/libx.so.1": one, "demo/libx.so.1.2": one}))
    assert result.detail.startswith("demo/libx.so, demo/libx.so.1, demo/libx.so.1.2 are copies")
    small = only("copies", wheel(tmp_path, {"demo/libx.so": one, "demo/libx.so.1": one, "demo/data": bytes(1 << 20)}))
    assert (small.status, "demo/libx.so, demo/libx.so.1 are copies" in small.detail) == ("passed", True)
    assert only("copies", wheel(tmp_path, {"demo/libx.so.1": one, "demo/libx_avx.so": other})).status == "passed"


def test_a_bundled_library_must_be_named_in_a_licence_file(compiler, only, tmp_path):
    files = {"demo.libs/libXau-1a2b3c4d.so.6": compiler.library("libXau.so.6"), "demo-1.0.dist-info/LICENSE": "Ours"}
    result = only("licenses", wheel(tmp_path, files))
    assert (result.status, "the bundled libXau.so.6" in result.detail) == ("skipped", True)
    listed = {"components": [{"name": "libxau6", "purl": "pkg:deb/debian/libxau6@1"}]}
    files["demo-1.0.dist-info/sboms/auditwheel.cdx.json"] = json.dumps(listed)
    assert only("licenses", wheel(tmp_path, files)).status == "failed"
    assert only("licenses", wheel(tmp_path, files | {"demo/NOTICE.txt": "XAU\n---\nTheirs"})).status == "passed"


@pytest.mark.parametrize(
    ("suffix", "uses", "status"),
    [
        (".abi3.so", "", "failed"),
        (".so", "_Py_Dealloc", "failed"),
        (f".cpython-313t-{MACHINE}-linux-gnu.so", "_Py_Dealloc", "failed"),
        (".so", "_Py_DecRefShared", "passed"),
    ],
)
def test_a_free_threaded_wheel_holds_no_module_that_needs_the_gil(compiler, only, tmp_path, suffix, uses, status):
    source = module(extra=f"void {uses}(void); void drop(void) {{ {uses}(); }}" if uses else "")
    files = {f"demo/_core{suffix}": compiler.library("_core.so", source)}
    assert only("format", wheel(tmp_path, files, tag=f"cp313-cp313t-linux_{MACHINE}")).status == status


@pytest.mark.slow
def test_entry_points_must_load_unless_they_need_an_extra_or_their_host(only, tmp_path):
    points = """[console_scripts]
        fine = demo.cli:main
        extra = demo.fancy:main
        no-function = demo.cli:start
        no-module = demo.command:main
        not-callable = demo.cli:VALUE
        undeclared = demo.plugin:main
        [host.plugins]
        hosted = demo.plugin
        submodule = demo:cli
        no-object = demo.cli:absent
        misspelt = dmeo.plugin
    """.replace("    ", "")
    files = {
        "demo/__init__.py": "",
        "demo/cli.py": "VALUE = 1\ndef main(): raise SystemExit(1)",
        "demo/fancy.py": "import yaml",
        "demo/plugin.py": "import host",
        "demo-1.0.dist-info/entry_points.txt": points,
    }
    result = only("entry-points", wheel(tmp_path, files, requires=["PyYAML; extra == 'fancy'"]), *HOST)
    faults = [fault.split()[0] for fault in result.facts["faults"]]
    assert faults == ["no-function", "no-module", "not-callable", "undeclared", "no-object", "misspelt"]


def test_loading_a_module_must_not_change_the_floating_point_mode(compiler, only, tmp_path):
    changes = {
        "plain": "",
        "flushes": "__builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);",
        "rounds": "__builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x6000);",
        "shortens": 'short word = 0x27f; __asm__ volatile("fldcw %0" : : "m"(word));',
    }
    start = "__attribute__((constructor)) static void start(void)"
    files = {
        f"demo/{name}{SUFFIX}": compiler.library(f"{name}.so", module(name, f"{start} {{ {code} }}"))
        for name, code in changes.items()
    }
    faults = only("float-mode", wheel(tmp_path, files | {"demo/__init__.py": ""}), *HOST).facts["faults"]
    assert [(fault.split()[1], fault.split()[6]) for fault in faults] == [
        ("demo.flushes", "flush"),
        ("demo.rounds", "round"),
        ("demo.shortens", "compute"),
    ]
