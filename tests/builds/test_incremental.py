"""After these edits, a build in a kept folder equals a from-scratch one."""

import os
import random
import shutil
import zipfile

import pytest

from tests.support.diffs import diff
from tests.support.projects import Project, commit

COMMON = """
[options]
level = 1
[sources.up]
url = "../up.git"
patches = "patches"
[steps.build]
env.CFLAGS = "-g0 -DLEVEL={{ options.level }} -I{{ sources.up }}"
"""
BUILDS = {
    "cmake": {
        "pipeline.toml": """keep = ["$PIPELINE_BUILD"]\nrun = 'cd "$PIPELINE_BUILD"; cmake -G Ninja "$PIPELINE_SRC"; """
        """ninja; cp -a libp.so stage "$PIPELINE_OUT"'""",
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.20)
            project(p C)
            file(GLOB sources p/*.c)
            add_library(p SHARED ${sources})
            file(GLOB scripts RELATIVE ${PROJECT_SOURCE_DIR} p/*.py)
            foreach(script ${scripts})
              configure_file(${script} stage/${script} COPYONLY)
            endforeach()
        """,
    },
    "setuptools": {
        "pipeline.toml": """keep = ["build"]\nrun = 'python setup.py -q bdist_wheel --dist-dir "$PIPELINE_OUT"'""",
        "setup.py": """
            from glob import glob
            from setuptools import Extension, setup
            setup(name="p", version="1", packages=["p"], ext_modules=[Extension("p.x", sorted(glob("p/*.c")))])
        """,
    },
}
EDITS = ["change", "delete", "rename", "chmod", "revert", "patch", "option", "same size and time", "header"]


def source(name, value):
    return f'#include "own.h"\n#include "up.h"\nint {name}(void) {{ return {value} + OWN + UP + LEVEL; }}\n'


def results(project):
    """Each file's mode and bytes, a wheel's members included."""
    found = {}
    for path in filter(os.path.isfile, project.out("build").rglob("*")):
        if path.suffix == ".whl":
            with zipfile.ZipFile(path) as wheel:
                found |= {item.filename: (item.external_attr, wheel.read(item)) for item in wheel.infolist()}
        else:
            found[str(path.relative_to(project.out("build")))] = path.stat().st_mode, path.read_bytes()
    return found


@pytest.mark.slow
@pytest.mark.parametrize(("tool", "seed"), [("cmake", 1), ("setuptools", 2)])
def test_incremental_equals_from_scratch(project, tmp_path, tool, seed):
    rng, package, level = random.Random(seed), project.root / "p", 1
    commit(tmp_path / "up.git", {"up.h": "#define UP 0\n"})
    project.write(BUILDS[tool]).configure(COMMON + BUILDS[tool]["pipeline.toml"])
    project.write(
        {f"p/{name}.c": source(name, 100) for name in "abcd"} | {f"p/{name}.py": "V = 100\n" for name in "wxyz"}
    )
    project.write({"p/__init__.py": "", "p/own.h": "#define OWN 100\n", "patches/README": ""})
    history = []
    project.run("build-cpu")
    for number, edit in enumerate(rng.sample(EDITS, len(EDITS)) + rng.choices(EDITS, k=3), 101):
        history.append(shutil.copytree(package, tmp_path / f"before{number}"))
        file = rng.choice(sorted(package.glob("[a-z]*.py" if edit in ("delete", "chmod") else "[a-z]*.[cp]*")))
        status, text = file.stat(), file.read_text()
        match edit:
            case "change" | "same size and time":
                file.write_text(
                    source(f"f{number}", number)
                    if edit == "change" and file.suffix == ".c"
                    else text.replace("10", "20", 1)
                )
                if edit != "change":
                    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
            case "delete":
                file.unlink()
            case "rename":
                file.rename(file.with_stem(f"n{number}"))
            case "chmod":
                file.chmod(status.st_mode ^ 0o111)
            case "revert":  # With the old timestamps, as from a backup.
                shutil.rmtree(package)
                shutil.copytree(history[0], package)
                (package / "__init__.py").write_text(f"# {number}\n")  # Or else the step would simply be cached.
            case "patch":
                project.write({"patches/1.patch": diff("up.h", "#define UP 0\n", f"#define UP {number}\n")})
            case "option":
                level = 3 - level
            case "header":
                (package / "own.h").write_text(f"#define OWN {number}\n")
        fresh = Project(tmp_path / f"fresh{number}", tmp_path / f"cache{number}")
        shutil.copytree(project.root, fresh.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".pipeline"))
        runs = [each.start("run", "build-cpu", "--set", f"level={level}") for each in (project, fresh)]
        assert [(run.communicate()[0], run.returncode)[1] for run in runs] == [0, 0]
        assert results(project) == results(fresh), f"after {edit} of {file.name}"
        assert len(results(fresh)) > 2
