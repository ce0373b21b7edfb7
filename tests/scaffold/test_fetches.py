import hashlib
import io
import tarfile

import pytest

from tests.support.projects import commit, git
from tests.support.servers import serving

PROJECT = '[project]\nname = "demo"\nversion = "1"\n[build-system]\nrequires = ["{}"]\nbuild-backend = "{}"'
CMAKE = {"pyproject.toml": PROJECT.format("scikit-build-core", "scikit_build_core.build")}
MESON = {"pyproject.toml": PROJECT.format("meson-python", "mesonpy")}
SOURCE = {"core.c": '#include "a.h"\n#include "b.h"\nint sum(void) { return A + B; }'}


@pytest.fixture
def upstream(tmp_path):
    """Serves the repository a.git, whose tag v1 is behind its branch, and the archive b.tar.gz."""
    folder = tmp_path / "served"
    tagged = commit(folder / "a.git", {"a.h": "#define A 1"})
    git(folder / "a.git", "tag", "--annotate", "--message=v1", "v1")
    commit(folder / "a.git", {"a.h": "#error"})
    with tarfile.open(folder / "b.tar.gz", "w:gz") as archive:
        for name, text in {"b-2/b.h": b"#define B 2", "b-2/meson.build": b"project('b')"}.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))
    with serving(folder) as server:
        server.tagged, server.sha256 = tagged, hashlib.sha256((folder / "b.tar.gz").read_bytes()).hexdigest()
        yield server


def cmake_files(upstream):
    return SOURCE | {
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.24)
            project(demo C)
            include(cmake/deps.cmake)
            add_library(core SHARED core.c)
            target_include_directories(core PRIVATE ${lib-a_SOURCE_DIR} ${b_SOURCE_DIR})
            install(TARGETS core DESTINATION demo)
        """,
        "cmake/deps.cmake": f"""
            include(FetchContent)
            set(A_TAG v1)
            FetchContent_Declare(lib-a
              GIT_REPOSITORY "{upstream.url}/a.git"  # upstream
              GIT_TAG ${{A_TAG}})
            FetchContent_Declare(b URL {upstream.url}/b.tar.gz)
            FetchContent_MakeAvailable(lib-a b)
            option(TESTS "" OFF)
            if(TESTS)
              FetchContent_Declare(gtest GIT_REPOSITORY {upstream.url}/gtest.git)
            endif()
        """,
    }


def meson_files(upstream):
    return SOURCE | {
        "meson.build": """
            project('demo', 'c')
            subproject('a')
            subproject('b')
            headers = ['-I' + meson.project_source_root() / 'subprojects/b-2']
            headers += '-I' + meson.project_source_root() / 'subprojects/a'
            python = import('python').find_installation(pure: false)
            python.extension_module('core', 'core.c', c_args: headers, install: true)
        """,
        "subprojects/a.wrap": f"[wrap-git]\nurl = {upstream.url}/a.git\nrevision = v1\npatch_directory = a",
        "subprojects/packagefiles/a/meson.build": "project('a')",
        "subprojects/b.wrap": f"""
            [wrap-file]
            directory = b-2
            source_url = {upstream.url}/b.tar.gz
            source_filename = b-2.tar.gz
            source_hash = {upstream.sha256}
        """,
        "subprojects/c.wrap": f"[wrap-git]\nurl = {upstream.url}/c.git",
        "subprojects/c/meson.build": "",
    }


def setup_py_files(upstream):
    setup = """
        import subprocess, setuptools
        subprocess.run("cmake -B build/cmake && cmake --build build/cmake", shell=True, check=True)
        setuptools.setup(name="demo", version="1", py_modules=[])
    """
    return cmake_files(upstream) | {"setup.py": setup}


@pytest.mark.parametrize(("backend", "files"), [(CMAKE, cmake_files), (MESON, meson_files)])
def test_what_the_build_would_fetch_is_pinned(init, upstream, backend, files):
    config = init(backend | files(upstream))
    assert [(item.url, item.ref) for item in config.sources.values()] == [(f"{upstream.url}/a.git", upstream.tagged)]
    assert [item.sha256 for item in config.downloads.values()] == [upstream.sha256]
    assert config.steps["build"].network is False
    assert "not translated" not in init.output


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("GIT_REPOSITORY {}/a.git GIT_TAG v9", "no branch or tag v9). If FetchContent needs it, add [sources.a]"),
        ("URL {}/b.tar.gz URL_HASH MD5=00", "does not match URL_HASH"),
        ("URL {}/gone.tar.gz", "404"),
        ("GIT_REPOSITORY {}/a.git PATCH_COMMAND patch", "network = true"),
    ],
)
def test_what_cannot_be_pinned_is_listed(init, upstream, arguments, said):
    config = init(CMAKE | {"CMakeLists.txt": f"FetchContent_Declare(a {arguments.format(upstream.url)})"})
    assert (config.sources, config.downloads) == ({}, {})
    assert said in init.output


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "files"), [(CMAKE, cmake_files), (MESON, meson_files), ({}, setup_py_files)])
def test_the_build_finds_them_without_the_network(project, upstream, backend, files):
    project.write(backend | files(upstream)).pipeline("init")
    project.run("build-cpu")
    assert list(project.out("build").glob("demo-1-*.whl"))
