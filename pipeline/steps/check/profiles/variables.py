"""The variables by which PyTorch's release jobs describe a package."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from pipeline.common.errors import ConfigError, suggest
from pipeline.steps.check.settings import Abi

_FALLBACKS = {
    "DESIRED_PYTHON": "MATRIX_PYTHON_VERSION",
    "DESIRED_CUDA": "MATRIX_DESIRED_CUDA",
    "DESIRED_DEVTOOLSET": "MATRIX_DESIRED_DEVTOOLSET",
    "PACKAGE_TYPE": "MATRIX_PACKAGE_TYPE",
}
NAMES = (*_FALLBACKS, *_FALLBACKS.values())

_PACKAGES = {"wheel": "wheel", "manywheel": "wheel", "conda": "conda", "libtorch": "libtorch"}


@dataclass(frozen=True)
class Desired:
    """What the variables ask for. A field is None if its variable is unset, and is then read from the package."""

    python: str | None = None
    accelerator: str | None = None
    toolkit: str | None = None
    abi: Abi | None = None
    package: str | None = None


def read(environment: Mapping[str, str]) -> Desired:
    python, cuda, devtoolset, package = (
        (environment.get(name, "").strip() or environment.get(fallback, "").strip()).lower()
        for name, fallback in _FALLBACKS.items()
    )
    if package and package not in _PACKAGES:
        raise ConfigError(f"PACKAGE_TYPE is {package!r}. {suggest(package, _PACKAGES)}")
    accelerator, toolkit = _accelerator(cuda) if cuda else (None, None)
    is_new_abi = "cxx11-abi" in (devtoolset or cuda)
    return Desired(
        python=_python(python) if python and package != "libtorch" else None,
        accelerator=accelerator,
        toolkit=toolkit,
        abi="cxx11" if is_new_abi else "pre-cxx11" if devtoolset else None,
        package=_PACKAGES.get(package),
    )


def _python(spelling: str) -> str:
    if not (match := re.search(r"\d\.\d+t?", spelling)):
        raise ConfigError(f"DESIRED_PYTHON is {spelling!r}, which holds no version such as 3.11")
    return match[0]


def _accelerator(spelling: str) -> tuple[str, str | None]:
    if match := re.match(r"cpu|rocm|xpu|musa", spelling):
        return match[0], None
    if match := re.fullmatch(r"(?:cu(?:da)?)?(?:(\d{1,2})\.?(\d)(?:\.\d+)?)?(?:-.*)?", spelling):
        return "cuda", f"{match[1]}.{match[2]}" if match[1] else None
    raise ConfigError(
        f"DESIRED_CUDA is {spelling!r}. Use cpu, a CUDA version such as cu121 or 12.1, rocm, xpu or musa."
    )
