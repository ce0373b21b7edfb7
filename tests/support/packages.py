"""Tiny wheels, made without a build backend."""

import zipfile
from pathlib import Path


def make_wheel(folder, name, version="1.0", code="", requires=(), files=None):
    """`files` take the place of the one module, which is named after the package."""
    info = f"{name}-{version}.dist-info"
    files = {
        **(files or {f"{name}.py": f"VERSION = {version!r}\n{code}\n"}),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {requirement}\n" for requirement in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nGenerator: tests\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    Path(folder).mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := Path(folder, f"{name}-{version}-py3-none-any.whl"), "w") as wheel:
        for member, text in files.items():
            wheel.writestr(zipfile.ZipInfo(member), text)
    return path
