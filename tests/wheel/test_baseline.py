"""A portable wheel runs on every processor of its platform, or its step fails."""

import pytest

from tests.support.built_wheels import WHEEL_STEP, package

KERNEL = "void add(float *restrict a, const float *restrict b, int n) { while (n--) a[n] += b[n]; }\n"
CALLER = "void add(float *, const float *, int);\nvoid entry(float *a) { %s add(a, a + 8, 8); }\n"
TEST = 'if (__builtin_cpu_supports("avx2"))'
FILES = {
    "kernel.c": KERNEL,
    "always.c": CALLER % "",
    "chooses.c": CALLER % TEST,
    "binding.c": "void entry(float *);\nvoid binding(float *a) { entry(a); }\n",
    "pragma.c": f'#pragma GCC target("avx2")\n{KERNEL}',
    "clones.c": f'__attribute__((target_clones("avx2", "default"))) {KERNEL}',
    "asks.py": "flags = open('/proc/cpuinfo').read()\nif 'avx2' in flags:\n    from . import _fast\n",
}
CC = "cc -O3 -fPIC"
LINK = f"{CC} -shared -o demo/_core.so"
FAST = f"{CC} -mavx2 -shared kernel.c -o demo/_fast.so; cp asks.py demo/__init__.py"


def build(run, project, script, config="", **options):
    files = FILES | options.pop("files", {})
    return run(project.configure(WHEEL_STEP + config, package(script, files, **options)), "build-cpu")["build"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "said"),
    [
        (f"{LINK} -march=native kernel.c", "kernel.c was compiled with -march=native."),
        (
            f"{CC} -g -march=native -c kernel.c; ar rc libk.a kernel.o; strip -S libk.a; {LINK} chooses.c -L. -lk",
            "-march=native",
        ),
        (f"{LINK} -msse4.2 kernel.c", 'set `cpu-baseline = "x86-64-v2"`'),
        (f"{LINK} -march=haswell kernel.c chooses.c", "chooses.c, kernel.c were compiled with -march=haswell."),
        (
            f"{CC} -mavx2 -c kernel.c; {LINK} always.c kernel.o; strip demo/_core.so",
            "kernel.c was compiled with -mavx2",
        ),
        (f"{CC} -mavx2 -c kernel.c chooses.c; ar rc k.a *.o; {CC} -c binding.c; {LINK} binding.o k.a", "-mavx2"),
        (f"{LINK} pragma.c", "needs a processor with AVX"),
        (f"{FAST}; echo 'from . import _fast' >>demo/__init__.py", "demo/_fast.so needs"),
        (f"{CC} -mavx2 -shared kernel.c -o demo/libk.so; {LINK} always.c -Ldemo -lk", "demo/libk.so needs"),
    ],
    ids=[
        "native",
        "native behind a test",
        "only allowed",
        "the test too",
        "no test",
        "vendored",
        "pragma",
        "imported",
        "linked",
    ],
)
def test_code_above_the_baseline_that_always_runs_fails(run, offline, script, said):
    step = build(run, offline, script)
    assert step.status == "failed"
    assert "would crash on other processors" in step.reason
    assert said in step.reason


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    [
        f"{CC} -march=native -c kernel.c -o probe.o; {LINK} -mtune=native -m64 -msse2 kernel.c",
        f"{LINK} -march=native -march=x86-64 kernel.c",
        f"{CC} -mavx2 -c kernel.c; {LINK} chooses.c kernel.o",
        f"{LINK} clones.c",
        FAST,
        f"{CC} -mavx2 -shared kernel.c -o demo/libk.so; {LINK} chooses.c -Ldemo -lk",
    ],
    ids=["a probe", "overridden", "a file", "clones", "a module", "a library"],
)
def test_code_that_a_test_of_the_processor_chooses_passes(run, offline, script):
    assert build(run, offline, script).reason is None


def test_a_higher_baseline_can_be_stated_and_a_plain_linux_wheel_promises_nothing(run, offline):
    stated = '[targets.cpu]\ncpu-baseline = "x86-64-v3"'
    assert build(run, offline, f"{LINK} -mavx2 -mfma kernel.c", stated).reason is None
    assert "AVX512F" in build(run, offline, f"{LINK} -mavx512f kernel.c", stated).reason
    assert build(run, offline, f"{LINK} -march=native kernel.c", platform="linux_x86_64").reason is None


def test_the_message_names_where_the_flag_can_be_turned_off(run, offline):
    files = {"settings.py": "import os\nos.getenv('DEMO_NO_NATIVE'), os.getenv('DEMO_DEBUG')"}
    assert build(run, offline, f"{LINK} -march=native kernel.c", files=files).reason.endswith(
        'Add under [steps.build]:\n  env.DEMO_NO_NATIVE = "1"'
    )
    assert "the variable CFLAGS" in build(run, offline, f"{LINK} $CFLAGS kernel.c", "env.CFLAGS = '-mavx'").reason


def test_a_library_from_an_earlier_step_and_a_wheel_from_a_shell_step_are_judged_too(run, offline):
    steps = f"""
        needs = ["library"]
        [steps.library]
        run = '{CC} -march=native -c kernel.c; ar rc $PIPELINE_OUT/libk.a kernel.o'
        [steps.script]
        needs = ["library"]
        run = '''python -c 'import backend, os; backend.build_wheel(os.environ["PIPELINE_OUT"])' '''
    """
    reason = build(run, offline, f"{LINK} chooses.c $PIPELINE_STEP_LIBRARY/libk.a", steps).reason
    assert "kernel.c was compiled with -march=native" in reason
    assert run(offline, "script-cpu")["script"].reason == reason
