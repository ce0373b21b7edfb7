"""A package whose backend runs a shell script and packs the folder `demo`, so that a test spells out each compile."""

from tests.support.projects import REPOSITORY

BACKEND = """
import json, os, pathlib, subprocess
from packages import make_wheel

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    os.makedirs("demo", exist_ok=True)
    if os.path.exists("settings.py"):
        import runpy
        runpy.run_path("settings.py")
    subprocess.check_call(["bash", "-e", "build.sh"])
    files = {str(path): path.read_bytes() for path in pathlib.Path("demo").rglob("*") if path.is_file()}
    about = json.load(open("about.json"))
    wheel = make_wheel(wheel_directory, "demo", files=files or {"demo/__init__.py": ""}, requires=about["requires"])
    return wheel.rename(wheel.with_name(f"demo-1.0-py3-none-{about['platform']}.whl")).name
"""
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
WHEEL_STEP = '[steps.build]\nkind = "wheel"\n'


def package(script, files=None, *, platform="manylinux_2_28_x86_64", requires=(), folder=""):
    own = {
        "pyproject.toml": PYPROJECT,
        "backend.py": BACKEND,
        "packages.py": (REPOSITORY / "tests/support/packages.py").read_bytes(),
        "about.json": repr({"platform": platform, "requires": list(requires)}).replace("'", '"'),
        "build.sh": script,
    }
    return {f"{folder}{path}": content for path, content in (own | (files or {})).items()}
