"""A hit of the compiler cache equals a compile. Each case runs the image's real ccache and compilers."""

import json

import pytest

from tests.support.projects import IMAGE

# For each case: compile twice, make the edit and compile again, and then compile without ccache.
DRIVER = """
    import json, os, pathlib, subprocess

    def build(case, **env):
        log = pathlib.Path("stats.log").absolute()
        log.write_text("")
        env = {**os.environ, "CCACHE_STATSLOG": str(log), **env}
        done = subprocess.run(case["compile"] + " -o main.o", shell=True, env=env)
        made = done.returncode or subprocess.check_output(case["show"], shell=True)
        return made, "cache_hit" in log.read_text()

    results, top = {}, os.getcwd()
    for name, case in json.load(open("cases.json")).items():
        os.chdir(os.path.join(top, name))
        (before, _), (_, hit) = build(case), build(case)
        subprocess.run(case["edit"], shell=True, check=True)
        cached, compiled = build(case)[0], build(case, CCACHE_DISABLE="1")[0]
        results[name] = {"built": before != 1, "hit": hit, "edit matters": before != compiled}
        results[name]["right"] = cached == compiled
    json.dump(results, open(os.environ["PIPELINE_OUT"] + "/results.json", "w"))
"""


def case(command, files, edit, *, hit=True, show="cat main.o"):
    return {"compile": command, "files": files, "edit": edit, "hit": hit, "show": show}


VALUE = '#include "value.h"\nint value = VALUE;\n'
OWN_ASSEMBLER = {"main.c": "int x;", "as": '#!/bin/sh\nexec /usr/bin/as --defsym A=1 "$@"'}
C_CASES = {
    "a-new-header-hides-another": case(
        "cc -Ia -Ib -c main.c",
        {"main.c": VALUE, "a/other.h": "", "b/value.h": "#define VALUE 1"},
        "echo '#define VALUE 2' >a/value.h",
    ),
    "has-include": case("cc -c main.c", {"main.c": '#if __has_include("new.h")\nint found;\n#endif'}, "touch new.h"),
    "incbin": case("cc -c main.c", {"main.c": r'asm(".incbin\t\"data\"");', "data": "1"}, "echo 2 >data", hit=False),
    "incbin-in-parts": case(
        "cc -c main.c", {"main.c": r'asm(".INC" "BIN \"data\"");', "data": "1"}, "echo 2 >data", hit=False
    ),
    "an-assembler-on-the-path": case("chmod +x as; PATH=$PWD:$PATH cc -c main.c", OWN_ASSEMBLER, "sed -i s/A=/B=/ as"),
    "an-assembler-by-a-flag": case("chmod +x as; cc -B./ -c main.c", OWN_ASSEMBLER, "sed -i s/A=/B=/ as", hit=False),
    "assembler-include": case(
        "cc -c main.S", {"main.S": '.include "a.inc"\n', "a.inc": ".byte 1\n"}, "echo .byte 2 >a.inc", hit=False
    ),
    "plain-assembly": case(
        "cc -c main.s", {"main.s": '.include "a.inc"\n', "a.inc": ".byte 1\n"}, "echo .byte 2 >a.inc", hit=False
    ),
    "a-comment-silenced-a-warning": case(
        "cc -Wextra -Werror -c main.c",
        {"main.c": "int f(int x) { switch (x) { case 1: x++;\n// fall through\ncase 2: x++; } return x; }"},
        "sed -i 's/fall through//' main.c",
    ),
    "columns-in-debug-information": case("cc -g -c main.c", {"main.c": "int x;"}, "echo 'int    x;' >main.c"),
    "a-precompiled-header": case(
        "cc -c main.c",
        {"main.c": VALUE, "value.h": "#define VALUE 1", "other.h": "#define VALUE 2"},
        "cc other.h -o value.h.gch",
    ),
    "the-date": case(
        "SOURCE_DATE_EPOCH=$(cat now) cc -march=native -c main.c",
        {"main.c": "char built[] = __DATE__ __TIME__;", "now": "0"},
        "echo 100000 >now",
    ),
    "an-unknown-compiler": case(
        "chmod +x mcc; ccache ./mcc -c main.c",
        {
            "main.c": "int x = DEVICE;",
            "mcc": '#!/bin/sh\n/usr/bin/gcc -DDEVICE=$(case "$*" in *-E*) echo 0;; *) cat n;; esac) "$@"',
            "n": "1",
        },
        "echo 2 >n",
        hit=False,
    ),
}

NVCC = "nvcc -gencode arch=compute_80,code=compute_80 -gencode arch=compute_90,code=compute_90 --no-compress"


def cuda_case(condition, flags="-c"):
    """The header is read only under the condition. nvcc's objects hold random names, so the test looks for a mark."""
    source = f'#if {condition}\n#include "mark.h"\n#else\n#define MARK "none"\n#endif\n'
    source += 'const char *host = MARK;\n__global__ void kernel() { asm volatile(".pragma \\"" MARK "\\";"); }\n'
    files = {"main.cu": source, "mark.h": '#define MARK "mark_1"'}
    return case(f"{NVCC} {flags} main.cu", files, "sed -i s/1/2/ mark.h", show="grep -ao 'mark_[12]' main.o | sort -u")


CUDA_CASES = {
    "the-first-architecture": cuda_case("__CUDA_ARCH__ == 800"),
    "the-last-architecture": cuda_case("__CUDA_ARCH__ >= 900"),
    "the-host": cuda_case("!defined(__CUDA_ARCH__)"),
    "several-threads": cuda_case("__CUDA_ARCH__ == 800", "-c --threads 4"),
    "relocatable-code": cuda_case("defined(__CUDACC_RDC__)", "-dc"),
}


def check(project, cases, target):
    files = {f"{name}/{path}": text for name, each in cases.items() for path, text in each["files"].items()}
    config = f'{IMAGE}[targets.{target}]\ndevice = "{target}"\n' + "archs = [80]\n" * (target == "cuda")
    files |= {"driver.py": DRIVER, "cases.json": json.dumps(cases)}
    project.configure(config + '[steps.build]\nrun = "python driver.py"', files).run(f"build-{target}")
    assert json.loads((project.out("build", target) / "results.json").read_text()) == {
        name: {"built": True, "hit": each["hit"], "edit matters": True, "right": True} for name, each in cases.items()
    }


def test_a_hit_equals_a_compile(project):
    check(project, C_CASES, "cpu")


@pytest.mark.slow
def test_nvcc_hits_only_when_no_pass_of_the_preprocessor_changed(project):
    check(project, CUDA_CASES, "cuda")


def test_an_entry_that_was_stored_with_looser_settings_is_not_used(project):
    script = "env -u CCACHE_PREFIX_CPP -u CCACHE_NODIRECT cc -c a.c; cc -c a.c; cc -DUNUSED -c a.c"
    project.configure(f'[steps.build]\nrun = "{script}"', {"a.c": "int a;"})
    assert project.run("build-cpu").step("build-cpu")["ccache"] == [1, 2]
