"""A hit of the compiler cache equals a compile. Each case runs the image's real compilers."""

import json
import os

import pytest

from pipeline.agent import compile_cache
from tests.support.projects import IMAGE

# For each case: compile twice, make the edit and compile again, and then compile without the cache.
DRIVER = """
    import json, os, pathlib, subprocess

    def build(case, **env):
        log = pathlib.Path("stats.log").absolute()
        log.write_text("")
        env = {**os.environ, "CCACHE_STATSLOG": str(log), **env}
        done = subprocess.run(case["compile"] + " -o main.o", shell=True, env=env)
        print(os.getcwd(), log.read_text().splitlines()[-1:])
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
    "incbin": case("cc -c main.c", {"main.c": r'asm(".incbin\t\"data\"");', "data": "1"}, "echo 2 >data"),
    "incbin-in-parts": case("cc -c main.c", {"main.c": r'asm(".INC" "BIN \"data\"");', "data": "1"}, "echo 2 >data"),
    "an-assembler-on-the-path": case("chmod +x as; PATH=$PWD:$PATH cc -c main.c", OWN_ASSEMBLER, "sed -i s/A=/B=/ as"),
    "an-assembler-by-a-flag": case("chmod +x as; cc -B./ -c main.c", OWN_ASSEMBLER, "sed -i s/A=/B=/ as"),
    "assembler-include": case(
        "cc -c main.S", {"main.S": '.include "a.inc"\n', "a.inc": ".byte 1\n"}, "echo .byte 2 >a.inc"
    ),
    "plain-assembly": case(
        "cc -c main.s", {"main.s": '.include "a.inc"\n', "a.inc": ".byte 1\n"}, "echo .byte 2 >a.inc"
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
    "a-precompiled-header-by-a-flag": case(
        "cc -c -xc-header value.h -o pch.h.gch && cc -include pch.h -c main.c",
        {"main.c": "int x = VALUE;", "value.h": "#define VALUE 1"},
        "sed -i s/1/2/ value.h",
    ),
    "a-module": case(
        "test -e gcm.cache || sh make; c++ -std=c++20 -fmodules-ts -c main.cpp",
        {
            "make": "c++ -std=c++20 -fmodules-ts -c limits.cpp",
            "limits.cpp": "export module limits;\nexport inline constexpr int limit = 1;",
            "main.cpp": "import limits;\nint x = limit;",
        },
        "sed -i s/1/2/ limits.cpp; sh make",
    ),
    "a-response-file": case(
        "cc @outer", {"outer": "-c main.c @inner", "inner": "-DX=1", "main.c": "int x = X;"}, "echo -DX=2 >inner"
    ),
    "specs": case(
        "cc -specs=specs -c main.c", {"specs": "*cc1:\n+ -DX=1\n", "main.c": "int x = X;"}, "sed -i s/=1/=2/ specs"
    ),
    "a-plug-in": case(
        "test -e p.so || sh make; cc -fplugin=./p.so -c main.c 2>said",
        {
            "make": "cc -shared -fPIC plugin.c -o p.so",
            "plugin.c": """
                #include <stdio.h>
                int plugin_is_GPL_compatible;
                int plugin_init(void) { fputc(fgetc(fopen("word", "r")), stderr); return 0; }
            """,
            "word": "a",
            "main.c": "int x;",
        },
        "echo b >word",
        show="cat said",
    ),
    "a-link-to-system-headers": case(
        "test -e l || ln -s a l; cc -isystem $PWD/././l -c main.c",
        {"main.c": VALUE, "a/value.h": "#define VALUE 1", "b/value.h": "#define VALUE 2"},
        "ln -sfn b l",
    ),
    "a-link-among-the-parents-of-system-headers": case(
        "test -e link || ln -s a link; cc -g -isystem $PWD/link/deep/er -c main.c",
        {"main.c": "#include <value.h>", "a/deep/er/value.h": "int VALUE;", "b/deep/er/value.h": "int VALUE;"},
        "ln -sfn b link",
    ),
    "a-new-folder-of-headers": case(
        "cc -Inew/include -Ib -c main.c",
        {"main.c": VALUE, "b/value.h": "#define VALUE 1"},
        "mkdir -p new/include; echo '#define VALUE 2' >new/include/value.h",
    ),
    "an-edit-that-keeps-size-and-time": case(
        "cc -c main.c",
        {"main.c": VALUE, "value.h": "#define VALUE 1"},
        "touch -r value.h then; printf '#define VALUE 2' >value.h; touch -r then value.h",
    ),
    "a-variable-of-the-compiler": case(
        "CPATH=$(cat n) BUILD_NUMBER=$$ cc -c main.c",
        {"main.c": VALUE, "a/value.h": "#define VALUE 1", "b/value.h": "#define VALUE 2", "n": "a"},
        "echo b >n",
    ),
    "a-variable-of-a-script": case(
        "chmod +x as; SYMBOL=$(cat n) PATH=$PWD:$PATH cc -c main.c",
        {"main.c": "int x;", "as": '#!/bin/sh\nexec /usr/bin/as --defsym $SYMBOL=1 "$@"', "n": "a"},
        "echo b >n",
    ),
    "a-variable-with-a-password": case(
        "CPATH=$(cat n):x://me:word@host cc -c main.c",
        {"main.c": VALUE, "a/value.h": "#define VALUE 1", "b/value.h": "#define VALUE 2", "n": "a"},
        "echo b >n",
        hit=False,
    ),
    "another-path": case(
        "chmod +x own/as; PATH=/nowhere/$$:$(cat n):$PATH cc -c main.c",
        {"main.c": "int x;", "own/as": OWN_ASSEMBLER["as"], "n": "/none"},
        "echo $PWD/own >n",
    ),
    "other-outputs": case(
        "rm -f main.*[do]; cc -MD -g -gsplit-dwarf -pipe -c main.c",
        {"main.c": VALUE, "value.h": "#define VALUE 1"},
        "echo '#include <stdio.h>\n#define VALUE 1' >value.h",
        show="cat main.d main.dwo",
    ),
    "a-compiler-by-its-path": case("/usr/bin/gcc -march=native -c main.c", {"main.c": "int x;"}, "echo >main.c"),
    "no-library-watches": case("env -u LD_AUDIT cc -c main.c", {"main.c": "int x;"}, "echo >main.c"),
    "standard-input": case(
        "cc -include /dev/stdin -c main.c <n", {"main.c": "", "n": "int a;"}, "echo 'int b;' >n", hit=False
    ),
    "the-date": case(
        "SOURCE_DATE_EPOCH=$(cat now) cc -c main.c",
        {"main.c": "#define JOIN(a, b) a##b\nchar built[] = JOIN(__DA, TE__);", "now": "0"},
        "echo 100000 >now",
        hit=False,
    ),
    "a-header-is-written-during-the-compile": case(
        "chmod +x as; PATH=$PWD:$PATH cc -c main.c",
        {
            "main.c": VALUE,
            "value.h": "#define VALUE 1",
            "as": '#!/bin/sh\necho "#define VALUE 2" >value.h; exec /usr/bin/as "$@"',
        },
        "true",
        hit=False,
    ),
    "an-unknown-compiler": case(
        "chmod +x mcc; ccache ./mcc -c main.c",
        {"main.c": "int x = DEVICE;", "mcc": '#!/bin/sh\n/usr/bin/gcc -DDEVICE=$(cat n) "$@"', "n": "1"},
        "echo 2 >n",
    ),
}

MARKS = "grep -ao 'mark_[12]' main.o | sort -u"
ARCHS = "-gencode arch=compute_80,code=compute_80 -gencode arch=compute_90,code=compute_90 --no-compress"


def cuda_case(condition, flags="-c", compiler="nvcc"):
    """The header is read only under the condition. nvcc's objects hold random names, so the test looks for a mark."""
    source = f'#if {condition}\n#include "mark.h"\n#else\n#define MARK "none"\n#endif\n'
    source += 'const char *host = MARK;\n__global__ void kernel() { asm volatile(".pragma \\"" MARK "\\";"); }\n'
    files = {"main.cu": source, "mark.h": '#define MARK "mark_1"'}
    command = f"{compiler} {ARCHS} {flags} main.cu"
    return case(command, files, "sed -i s/1/2/ mark.h", show=MARKS)


CUDA_CASES = {
    "the-first-architecture": cuda_case("__CUDA_ARCH__ == 800"),
    "the-last-architecture": cuda_case("__CUDA_ARCH__ >= 900"),
    "the-host": cuda_case("!defined(__CUDA_ARCH__)"),
    "several-threads": cuda_case("__CUDA_ARCH__ == 800", "-c --threads 4"),
    "relocatable-code": cuda_case("defined(__CUDACC_RDC__)", "-dc"),
    "the-flags-of-older-pytorch": cuda_case(
        "__CUDA_ARCH__ == 800", "--generate-dependencies-with-compile --dependency-output main.o.d -c"
    ),
    "flags-in-a-variable": case(
        "NVCC_APPEND_FLAGS=-DMARK=$(cat n) nvcc -c main.cu",
        {"main.cu": "int MARK;", "n": "mark_1"},
        "echo mark_2 >n",
        show=MARKS,
    ),
    "called-by-its-path": cuda_case("__CUDA_ARCH__ == 800", compiler="/usr/local/cuda/bin/nvcc"),
}


def check(project, cases, target):
    files = {f"{name}/{path}": text for name, each in cases.items() for path, text in each["files"].items()}
    config = f'{IMAGE}[targets.{target}]\ndevice = "{target}"\n' + "archs = [80]\n" * (target == "cuda")
    files |= {"driver.py": DRIVER, "cases.json": json.dumps(cases)}
    print(project.configure(config + '[steps.build]\nrun = "python driver.py"', files).run(f"build-{target}").output)
    assert json.loads((project.out("build", target) / "results.json").read_text()) == {
        name: {"built": True, "hit": each["hit"], "edit matters": True, "right": True} for name, each in cases.items()
    }


@pytest.mark.slow
@pytest.mark.each_engine
def test_a_hit_equals_a_compile(project):
    check(project, C_CASES, "cpu")


@pytest.mark.slow
def test_nvcc_hits_only_when_no_pass_of_the_preprocessor_changed(project):
    check(project, CUDA_CASES, "cuda")


def test_a_step_with_its_own_remote_storage_gets_ccache_itself(project):
    script = "cc -c a.c; ccache -C; cc -c a.c; test -d /tmp/own"
    project.configure(
        f"[steps.build]\nenv.CCACHE_REMOTE_STORAGE = 'file:/tmp/own'\nrun = '{script}'", {"a.c": "int a;"}
    )
    assert project.run("build-cpu").step("build-cpu")["ccache"] == [1, 1]


def test_on_the_host_damage_costs_a_compile_and_what_cannot_be_traced_is_compiled(offline):
    script = """
        cc -c a.c 2>first; cc -c a.c 2>second; grep -q careful first; cmp first second
        for entry in "$CCACHE_DIR"/?/?/*; do truncate -s -5 "$entry"; done
        mv a.o before.o; cc -c a.c; cmp a.o before.o
        # A process has only one tracer, as under gdb or strace.
        "$PIPELINE_COMPILER_TOOLS/trace_files" log /bin/sh sh -c 'cc -c b.c; rm b.o; cc -c b.c'; test -s b.o
    """
    offline.configure(f"[image]\n[steps.build]\nrun = '''{script}'''", {"a.c": "#warning careful", "b.c": "int b;"})
    ran = offline.run("build-cpu", "--runtime=host")
    assert ran.step("build-cpu")["ccache"] == [1, 4]
    assert ran.output.count("not in the compiler cache: b.c: ptrace or seccomp is not available") == 1


def passes_on_the_host(offline, script, files):
    offline.configure('[image]\n[steps.build]\nrun = "bash -eux script"', {"script": script, **files})
    return offline.run("build-cpu", "--runtime=host")


def test_a_hit_does_not_hide_what_links_times_or_a_full_disk_do_to_a_compile(offline):
    script = """
        fails() { if "$@"; then return 1; fi; }
        cp one.h two.h; touch -d 2002-01-01 one.h two.h; cc -c twins.c
        touch -d 2003-01-01 one.h two.h; cc -c twins.c
        touch -d 2001-01-01 two.h; fails cc -c twins.c
        touch -d 2001-01-01 grammar; cc -Werror -c parser.c
        touch -d tomorrow grammar; fails cc -Werror -c parser.c
        cc -MD -c a.c
        for link in "ln -s" ln; do rm a.d; echo old >linked; $link linked a.d; cc -MD -c a.c; grep a.c linked; done
        fails cc -S a.c -o - >/dev/full; cc -S a.c -o - >a.s; fails cc -S a.c -o - >/dev/full
    """
    files = {
        "a.c": "int a;",
        "one.h": "#pragma once\nint x = 1;\n",
        "twins.c": '#include "one.h"\n#include "two.h"\n',
        "parser.c": '#pragma GCC dependency "grammar"\n',
    }
    assert passes_on_the_host(offline, script, files).step("build-cpu")["ccache"][0] >= 1


def test_what_works_without_the_watcher_works_with_it(offline):
    script = """
        cc -shared -fPIC -ftls-model=initial-exec large.c -o libjemalloc.so
        LD_PRELOAD=$PWD/libjemalloc.so sh -c 'test "$0" = word' word
        cc -fsanitize=thread main.c -o threads; ./threads 2>said || true
        if grep 'static TLS' said; then exit 1; fi
        cc -no-pie main.c -Wl,--no-as-needed ./libjemalloc.so; ./a.out
        (trap '' CHLD; exec cc -c main.c); test -s main.o
    """
    large = "__thread char room[1 << 16]; char *get(void) { return room; }"
    passes_on_the_host(offline, script, {"main.c": "int main(void) { return 0; }", "large.c": large})


def test_the_entries_that_were_used_longest_ago_make_room(tmp_path):
    (tmp_path / "0").mkdir()
    for used, name in enumerate("cab"):
        (tmp_path / "0" / name).write_bytes(bytes(10))
        os.utime(tmp_path / "0" / name, (used, used))
    compile_cache.trim(str(tmp_path), 25)
    assert sorted(os.listdir(tmp_path / "0")) == ["a", "b"]
