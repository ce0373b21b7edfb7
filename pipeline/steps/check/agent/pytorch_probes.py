"""The Python probes of the pytorch profile. Each raises on a fault, and returns what it saw."""

from __future__ import annotations

import importlib
import os
import re
from typing import Any

torch: Any = importlib.import_module("torch")


def git_version() -> str:
    version = torch.version.git_version
    assert re.fullmatch(r"[0-9a-f]{7,}", version or ""), f"torch.version.git_version is {version!r}, not a commit"
    return str(version)


def accelerator(expected: str, version: str) -> str:
    stated = {
        name: getattr(torch.version, key, None) for name, key in (("cuda", "cuda"), ("rocm", "hip"), ("xpu", "xpu"))
    }
    actual = next((name for name, value in stated.items() if value), "cpu")
    seen = f"{actual} {stated.get(actual) or ''}".strip()
    # MUSA support is a plugin on top of a CPU build.
    assert actual == ("cpu" if expected == "musa" else expected), f"it is a {seen} build, not {expected}"
    if actual == "cuda" and version:
        assert str(stated["cuda"]).split(".")[:2] == version.split("."), f"it is a {seen} build, not cuda {version}"
    return f"a {seen} build"


def backend(name: str) -> str:
    call = f"torch.backends.{name}.is_available()"
    assert importlib.import_module(f"torch.backends.{name}").is_available(), f"{call} is false"
    return f"{call} is true"


def xnnpack() -> str:
    assert importlib.import_module("torch.backends.xnnpack").enabled, "torch.backends.xnnpack.enabled is false"
    return "torch.backends.xnnpack.enabled is true"


def startup(device: str) -> str:
    values = torch.arange(15.0).reshape(3, 5)
    assert (values.to(device) * 2).sum().item() == 210, f"a kernel on {device} gave a wrong sum"
    return f"a kernel ran on {device}"


def magma() -> str:
    torch.zeros(1, device="cuda")
    assert torch.cuda.has_magma, "torch.cuda.has_magma is false"
    return "torch.cuda.has_magma is true"


def exceptions(device: str) -> str:
    """Where libraries disagree on an exception's type, the process aborts or the error loses its class."""
    try:
        if device == "cuda":
            torch.eye(7, device=f"cuda:{torch.cuda.device_count()}")
        else:
            torch.mm(torch.eye(2), torch.eye(3))
    except RuntimeError as error:
        if "unknown exception" in str(error).lower():
            raise AssertionError(f"the C++ exception lost its type: {error}") from None
        return "a C++ exception arrived as RuntimeError"
    raise AssertionError("an invalid call raised nothing")


def linalg(device: str) -> str:
    torch.manual_seed(0)
    errors = []
    for shape in ((3, 3), (40, 20), (4, 20, 40)):
        matrix = torch.randn(shape, dtype=torch.float64)
        left, values, right = (part.cpu() for part in torch.linalg.svd(matrix.to(device), full_matrices=False))
        errors.append(_error("U S Vh of an SVD", _product(left * values.unsqueeze(-2), right), matrix))
        unit = torch.eye(values.shape[-1], dtype=torch.float64)
        errors.append(_error("Ut U of an SVD", _product(left.transpose(-2, -1), left), unit))
    system, solution = torch.randn(20, 20).double() + 10 * torch.eye(20), torch.randn(20, 3).double()
    solved = torch.linalg.solve(system.to(device), _product(system, solution).to(device))
    errors.append(_error("solve", solved, solution))
    errors.append(_error("matmul", system.to(device) @ solution.to(device), _product(system, solution)))
    return f"SVD, solve and matmul on {device} are within {max(errors):.0e}"


def rnn(device: str) -> str:
    torch.manual_seed(0)
    layer, steps = torch.nn.LSTM(4, 6).double(), torch.randn(5, 3, 4).double()
    weights = [parameter.detach().clone().requires_grad_() for parameter in layer.parameters()]
    hidden = cell = torch.zeros(3, 6).double()
    expected = []
    for step in steps:
        gates = _product(step, weights[0].t()) + _product(hidden, weights[1].t()) + weights[2] + weights[3]
        admit, forget, candidate, emit = gates.chunk(4, dim=1)
        cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
        hidden = emit.sigmoid() * cell.tanh()
        expected.append(hidden)
    return _compare("an LSTM", layer.to(device), layer(steps.to(device))[0], weights[0], torch.stack(expected))


def cnn(device: str) -> str:
    torch.manual_seed(0)
    layer, images = torch.nn.Conv2d(2, 4, 3), torch.randn(3, 2, 8, 8)
    weight, bias = (parameter.detach().double().requires_grad_() for parameter in layer.parameters())
    windows = images.double().unfold(2, 3, 1).unfold(3, 3, 1).unsqueeze(1)
    expected = (windows * weight.view(1, 4, 2, 1, 1, 3, 3)).sum((2, 5, 6)) + bias.view(1, 4, 1, 1)
    # Single precision is what reaches oneDNN and cuDNN, and a GPU may round it to TF32.
    return _compare("a convolution", layer.to(device), layer(images.to(device)), weight, expected, 5e-3)


def gloo_tls() -> str:
    """PyTorch reads the variable once, so this needs an interpreter of its own."""
    os.environ["GLOO_DEVICE_TRANSPORT"] = "TCP_TLS"
    distributed = importlib.import_module("torch.distributed")
    assert distributed.is_available(), "it was built without torch.distributed"
    assert distributed.is_gloo_available(), "it was built without gloo"
    try:
        distributed.ProcessGroupGloo.create_device(hostname="127.0.0.1")
    except RuntimeError as error:
        raise AssertionError(f"gloo has no TCP_TLS transport (build with USE_GLOO_WITH_OPENSSL=1): {error}") from None
    return "gloo made a TCP_TLS device"


def abi_tag(abi: str) -> str:
    stated = "cxx11" if torch.compiled_with_cxx11_abi() else "pre-cxx11"
    assert stated == (abi or stated), f"torch.compiled_with_cxx11_abi() says {stated}, not {abi}"
    tag = getattr(torch._C, "_PYBIND11_BUILD_ABI", None)
    if stated == "pre-cxx11" and tag is not None:
        assert tag == "_cxxabi1011", f"the pybind11 ABI tag is {tag!r}, which extensions built by GCC 7 do not share"
    return f"torch says {stated}, and " + (
        f"its pybind11 ABI tag is {tag}" if tag else "this version has no pybind11 tag"
    )


def _product(left: Any, right: Any) -> Any:
    """A matrix product that does not use the BLAS library under test."""
    return (left.unsqueeze(-1) * right.unsqueeze(-3)).sum(-2)


def _error(what: str, actual: Any, expected: Any, tolerance: float = 1e-9) -> float:
    error = float(((actual.detach().cpu() - expected.detach()).abs().max() / expected.detach().abs().max()).item())
    assert error <= tolerance, f"{what} is off by {error:.1e}, where {tolerance:.0e} is allowed"
    return error


def _compare(what: str, layer: Any, actual: Any, weight: Any, expected: Any, tolerance: float = 1e-9) -> str:
    """Compare a layer's output, and the gradient of its first parameter, with those of plain arithmetic."""
    (actual * actual).sum().backward()
    (expected * expected).sum().backward()
    output = _error(f"the output of {what}", actual, expected, tolerance)
    gradient = _error(f"the gradient of {what}", next(layer.parameters()).grad, weight.grad, tolerance)
    return f"output and gradient of {what} on {actual.device.type} are within {max(output, gradient):.0e}"
