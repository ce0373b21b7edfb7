import pytest

from pipeline.model.expressions import render
from pipeline.model.trees import matches


def test_cibuildwheel(init):
    pyproject = """
        [tool.cibuildwheel]
        before-all = "brew install x"
        environment = 'A=1 B="$A {{ b }}" CFLAGS="$CFLAGS -g0" PATH=$HOME/bin:$PATH'
        config-settings = { "cmake.define.X" = "ON", setup-args = ["-Da=1", "-Db=2"] }
        [tool.cibuildwheel.linux]
        before-all = ["yum install -y libffi-devel odd-devel", "apt-get update && apt-get -y install libfoo-dev"]
        before-build = "pip install cython && python generate.py"
        [[tool.cibuildwheel.overrides]]
        select = "*-musllinux*"
        before-all = "apk add x"
        [[tool.cibuildwheel.overrides]]
        select = "cp3{10,11}-*"
        inherit.config-settings = "append"
        config-settings = { more = "yes" }
    """
    config = init({"pyproject.toml": pyproject, "setup.py": "", "generate.py": ""})
    build = config.steps["build"]
    assert (config.image.packages, config.image.pip) == (("libffi-dev", "libfoo-dev"), ("cython",))
    assert {name: render(value, {}) for name, value in build.env.items()} == {
        "A": "1",
        "B": "1 {{ b }}",
        "CFLAGS": "-g0",
    }
    assert build.config_settings == {"cmake.define.X": "ON", "setup-args": ("-Da=1", "-Db=2"), "more": "yes"}
    assert build.prepare == "python generate.py"
    assert all(text in init.output for text in ("odd-devel", "PATH=$HOME/bin:$PATH"))


@pytest.mark.parametrize("script", ["curl -O example.invalid/a.tgz", "make install", None])
def test_a_command_that_a_step_cannot_run_is_listed(init, script):
    files = {"setup.py": "", "pyproject.toml": 'tool.cibuildwheel.before-all = "bash {project}/ci/deps.sh"'}
    assert init(files | ({"ci/deps.sh": script} if script else {})).steps["build"].prepare is None
    assert "cibuildwheel's before-all: `bash ./ci/deps.sh`" in init.text


@pytest.mark.parametrize(
    ("files", "packages"),
    [
        ({"rust/Cargo.toml": ""}, ("rustc-web", "cargo-web")),
        ({"src/a.F90": ""}, ("gfortran",)),
        ({"a.c": b"/* caf\xe9 */\n#  include <yaml.h>"}, ("libyaml-dev",)),
        ({"a.c": '#include "zlib.h"', "zlib/zlib.h": "", "examples/a.f90": "", "tests/k.cu": ""}, ()),
    ],
)
def test_compilers_and_libraries(init, files, packages):
    config = init({"setup.py": ""} | files)
    assert (config.image.packages, list(config.targets)) == (packages, ["cpu"])


def test_the_wheel_is_portable_so_it_carries_the_libraries_that_it_needs(init):
    config = init({"setup.py": "", "a.c": "#include <yaml.h>", "k.cu": ""})
    assert {target.platform for target in config.targets.values()} == {"manylinux_2_36"}
    assert config.steps["check"].allow_libraries == ()


def test_cibuildwheel_installs_in_a_loop_and_names_a_path_of_its_container(init):
    pyproject = """
        [tool.cibuildwheel]
        before-all = "for i in 1 2; do dnf install -y --disablerepo=x openblas-devel && break; done"
        config-settings = { setup-args = ["-Dmkl=/opt/mkl", "-Da=1"] }
    """
    config = init({"pyproject.toml": pyproject})
    assert config.image.packages == ("libopenblas-dev",)
    assert config.steps["build"].config_settings == {"setup-args": "-Da=1"}


def test_declared_build_requirements_stay_out_of_the_image(init):
    files = {
        "pyproject.toml": '[build-system]\nrequires = ["Cython"]',
        "setup.py": "import Cython, numpy, pkg_resources",
    }
    assert init(files).image.pip == ("setuptools<81", "numpy")


@pytest.mark.parametrize(
    ("files", "seen"),
    [
        ({}, []),
        ({"setup.py": "setup(packages=find_packages(exclude=['tests']), test_suite='tests')"}, []),
        ({"setup.py": "setup(packages=find_packages())"}, ["tests"]),
        ({"setup.py": "open(os.path.join('docs', 'index.rst'))"}, ["docs"]),
        ({"setup.cfg": "[metadata]\nlong_description = file: README, docs/index.rst"}, ["docs"]),
        ({"pyproject.toml": '[project]\nreadme = "docs/index.rst"\noptional-dependencies.x = ["tests"]'}, ["docs"]),
        ({"pyproject.toml": "[tool.setuptools.packages.find]"}, ["docs", "tests"]),
        ({"CMakeLists.txt": "add_subdirectory( tests )\n# docs/"}, ["tests"]),
        ({"meson.build": "subdir('docs')"}, ["docs"]),
        ({"a.c": '#include "../tests/data.h"'}, ["tests"]),
    ],
)
def test_the_build_sees_tests_and_docs_only_where_it_may_need_them(init, files, seen):
    inputs = init({"setup.py": "", "tests/__init__.py": "", "docs/index.rst": ""} | files).steps["build"].inputs
    assert [path for path in ("docs", "tests", "pipeline.toml", "setup.py") if matches(path, inputs)] == [
        *seen,
        "setup.py",
    ]


@pytest.mark.parametrize(
    ("keys", "settings"),
    [
        ('cmake.minimum-version = "3.15"', {"minimum-version": "0.7"}),
        ("cmake.verbose = true", {"minimum-version": "0.9"}),
        ('cmake.verbose = true\nminimum-version = "0.5"', {}),
    ],
)
def test_keys_that_scikit_build_core_has_renamed(init, keys, settings):
    assert init({"pyproject.toml": f"[tool.scikit-build]\n{keys}"}).steps["build"].config_settings == settings


def test_an_empty_submodule_is_named(init):
    init({"setup.py": "", ".gitmodules": "path = lib/empty\npath = lib/full", "lib/full/a.c": ""})
    assert "`lib/empty`: it is empty" in init.output
    assert "lib/full" not in init.output
