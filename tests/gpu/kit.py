"""Carries `nox -s tests-gpu` to a machine with no network. It needs only the standard library.

kit.py pack [PYTHON]   downloads what it needs for that version of Python
kit.py run [ARGUMENTS] installs that beside the running Python's packages, and runs the session
"""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
KIT = Path(os.environ.get("PIPELINE_GPU_KIT") or REPOSITORY / ".gpu-kit")
MOST_BYTES = 60 << 20
NOT_NEEDED = {"google-auth", "llvmlite", "pypi-attestations", "tox", "twine"}
"""Large dependencies, which only analysing, publishing and `init` import."""


def project_of(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())


def pack(python=f"{sys.version_info.major}.{sys.version_info.minor}"):
    ours, example = project_of(REPOSITORY)["project"], project_of(REPOSITORY / "examples/tinyops")
    wanted = [line for line in ours["dependencies"] if re.match(r"[\w.-]+", line)[0] not in NOT_NEEDED]
    wanted += [*example["build-system"]["requires"], *example["project"]["dependencies"]]
    platforms = [
        f"--platform=manylinux{tag}_{platform.machine()}" for tag in ("2014", *(f"_2_{n}" for n in range(17, 29)))
    ]
    (KIT / "bin").mkdir(parents=True, exist_ok=True)
    for old in (*KIT.glob("*.whl"), *KIT.glob("bin/git*")):
        old.unlink()
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:", f"--dest={KIT}"]
    subprocess.run([*download, f"--python-version={python}", *platforms, *wanted], check=True)
    shutil.copy(shutil.which("git"), KIT / "bin/git")
    (KIT / "bin/git-upload-pack").symlink_to("git")
    size = sum(file.lstat().st_size for file in KIT.rglob("*"))
    print(f"{KIT}: {size / 2**20:.1f} MiB, for Python {python}")
    return f"That is more than {MOST_BYTES >> 20} MiB." if size > MOST_BYTES else 0


def run(*arguments):
    if not (pip := next(KIT.glob("pip-*.whl"), None)):
        return f"{KIT} has no wheels. Run `nox -s pack-gpu` on a machine with the network, and copy the folder here."
    with tempfile.TemporaryDirectory() as folder:
        python = f"{folder}/bin/python"
        env = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
        env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(KIT)}
        env["PATH"] = f"{folder}/bin:{env['PATH']}:{KIT}/bin"  # The machine's own git comes first.
        subprocess.run([sys.executable, REPOSITORY / "pipeline/agent/layered_venv.py", folder], check=True)
        # The machine's PyTorch keeps the NumPy that it was installed with.
        wheels = [wheel for wheel in KIT.glob("*.whl") if not wheel.name.startswith("numpy-")]
        install = [python, pip / "pip", "install", "--quiet", "--no-deps", "--no-compile", "--ignore-installed"]
        subprocess.run([*install, *wheels], env=env, check=True)
        (next(Path(folder).glob("lib/*/site-packages")) / "nox-pipeline.pth").write_text(str(REPOSITORY))
        return subprocess.call([python, "-m", "nox", "-s", "tests-gpu", "--", *arguments], cwd=REPOSITORY, env=env)


if __name__ == "__main__":
    action = {"pack": pack, "run": run}.get("".join(sys.argv[1:2]))
    sys.exit(action(*sys.argv[2:]) if action else __doc__)
