import pytest

from pipeline.model.expressions import render

KERNEL = {"k.cu": ""}
CMAKE = {"pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "scikit_build_core.build"'}
MESON = {"pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "mesonpy"'}


@pytest.mark.parametrize(
    ("code", "every_target", "cuda"),
    [
        ('import urllib.request\nF = os.getenv("A_FORCE_BUILD", "FALSE") == "TRUE"', {"A_FORCE_BUILD": "TRUE"}, {}),
        ('if os.environ.get("A_NO_NATIVE"):\n    flags.remove("-march=native")', {"A_NO_NATIVE": "1"}, {}),
        ('if not ("CI_A" in os.environ or "CI_B" in os.environ):\n    f += ["-march=native"]', {"CI_A": "1"}, {}),
        ('if os.getenv("TUNE", "1") == "1":\n    f += ["-march=native"]', {"TUNE": "0"}, {}),
        ('if os.getenv("TUNE"):\n    f += ["-march=native"]', {}, {}),
        ('if os.getenv("A_NO_NATIVE"):\n    extensions = []', {}, {}),
        ('if os.getenv("WITH_OPS", "0") == "1":\n    e = [Extension("a")]', {"WITH_OPS": "1"}, {}),
        ('e = [Extension("a")]\nif os.getenv("MORE"):\n    e += [Extension("b")]', {}, {}),
        ('if os.getenv("GENERIC") is None:\n    f += ["-march=native"]', {"GENERIC": "1"}, {}),
        ('FAST = int(os.environ.get("FAST", 0))\nif FAST:\n    sources += ["k.cu"]', {}, {"FAST": "1"}),
        ('if env_flag("USE_CUDA"):\n    build()', {}, {"USE_CUDA": "1"}),
        ('D = os.getenv("A_DEVICE", "cpu")\nif D == "cuda":\n    build()', {}, {"A_DEVICE": "cuda"}),
        ('if os.getenv("DEBUG") == "1":\n    nvcc_flags += ["-g"]', {}, {}),
        ('if not os.getenv("A_SKIP_CUDA"):\n    sources += ["k.cu"]', {}, {}),
    ],
)
def test_the_variables_of_setup_py(init, code, every_target, cuda):
    config = init({"setup.py": code} | KERNEL)
    assert (config.steps["build"].env, config.targets["cuda"].env) == (every_target, cuda)
    assert not config.targets["cpu"].env


def test_switches_that_init_cannot_choose_between_are_listed(init):
    code = 'if os.getenv("FMHA"):\n    s += ["a.cu"]\nif os.getenv("NORM"):\n    s += ["b.cu"]\nos.getenv("MAX_JOBS")'
    assert not init({"setup.py": code} | KERNEL).targets["cuda"].env
    assert "`FMHA, MAX_JOBS, NORM`: left at their defaults" in init.output


def settings_on(config, device):
    return {
        name.removeprefix("cmake.define."): [render(item, {"device": device}) for item in value]
        if isinstance(value, tuple)
        else render(value, {"device": device})
        for name, value in config.steps["build"].config_settings.items()
    }


def test_cmake_options_also_in_a_subfolder(init):
    files = {
        "CMakeLists.txt": """
            option(WITH_LIB "a (vendored) library # one" ON)
            # option(OLD_CUDA "" OFF)
            if(WITH_LIB)
              add_subdirectory(vendor/lib)
            endif()
        """,
        "vendor/lib/CMakeLists.txt": """
            option(LIB_CUDA "" OFF)
            option(LIB_CUDA_GRAPHS "" OFF)
            option(LIB_NATIVE "" ${DEFAULT})
            option(OTHER_NATIVE "")
            add_compile_options($<$<BOOL:${LIB_NATIVE}>:-march=native>)
        """,
        "vendor/lib/k.cu": "#include <cublas_v2.h>",
    }
    config = init(CMAKE | files)
    assert settings_on(config, "cuda") == {"LIB_CUDA": "ON", "LIB_NATIVE": "OFF"}
    assert settings_on(config, "cpu") == {"LIB_CUDA": "OFF", "LIB_NATIVE": "OFF"}
    assert config.targets["cuda"].components == ("cublas",)
    assert "`LIB_CUDA_GRAPHS, OTHER_NATIVE`" in init.output


def test_a_cmake_choice_of_backend(init):
    config = init(CMAKE | KERNEL | {"CMakeLists.txt": 'set(COMPUTE_BACKEND "cpu" CACHE STRING "One of cpu, cuda")'})
    assert [settings_on(config, name) for name in ("cpu", "cuda")] == [{"COMPUTE_BACKEND": n} for n in ("cpu", "cuda")]


def test_meson_options(init):
    options = "option('cuda', type: 'feature', value: 'auto')\noption('native', type: 'boolean',\n  value: true)"
    config = init(MESON | KERNEL | {"meson.options": options, "meson.build": "flag = '-march=native'"})
    assert sorted(settings_on(config, "cuda")["setup-args"]) == ["-Dcuda=enabled", "-Dnative=false"]
    assert sorted(settings_on(config, "cpu")["setup-args"]) == ["-Dcuda=disabled", "-Dnative=false"]


@pytest.mark.parametrize(
    ("files", "has_cpu"),
    [
        ({"setup.py": "setup(ext_modules=[CUDAExtension('a', ['k.cu'])])"}, False),
        ({"setup.py": "SKIP = os.getenv('SKIP', 'no') == 'yes'\nif not SKIP:\n    e = CUDAExtension()"}, False),
        ({"setup.py": "def e():\n    return CUDAExtension()\nif __name__ == '__main__':\n    setup(e())"}, False),
        ({"setup.py": "if CUDA_HOME is None:\n    raise RuntimeError('needs CUDA')"}, False),
        ({"setup.py": "if CUDA_HOME:\n    e = CUDAExtension()"}, True),
        ({"setup.py": "def e():\n    if not cuda:\n        return []\n    return CUDAExtension()\nsetup(e())"}, True),
        ({"setup.py": "e = CUDAExtension() if cuda else CppExtension()"}, True),
        (CMAKE | {"CMakeLists.txt": "project(a LANGUAGES CXX CUDA)"}, False),
        (CMAKE | {"CMakeLists.txt": "if(CMAKE_CUDA_COMPILER)\nenable_language(CUDA)\nendif()"}, True),
        (CMAKE | {"CMakeLists.txt": 'option(A_CUDA "" ON)\nif(A_CUDA)\nenable_language(CUDA)\nendif()'}, True),
        (MESON | {"meson.build": "project('a', 'cpp', 'cuda')"}, False),
    ],
)
def test_no_cpu_target_where_the_build_needs_cuda(init, files, has_cpu):
    assert list(init(files | KERNEL).targets) == (["cpu", "cuda"] if has_cpu else ["cuda"])
    assert ("ci-cpu" in init.output) == has_cpu
