"""A random PyTorch extension of any size, with the graph that its source implies."""

import random
from dataclasses import dataclass

ATEN = ("abs", "cos", "exp", "neg", "sin")

_HEADER = """#include <torch/library.h>
using at::Tensor;
Tensor by_name(const char* name, const Tensor& x);
"""
_BY_NAME = """Tensor by_name(const char* name, const Tensor& x) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Tensor(const Tensor&)>().call(x);
}
"""
_STYLES = ("&{0}", "&{0}", "TORCH_FN({0})", "[](const Tensor& x) {{ return {0}(x); }}")


@dataclass(frozen=True)
class Program:
    sources: dict[str, str]
    graph: dict[str, set[str]]


def generate(files: int, operators_per_file: int, seed: int = 0) -> Program:
    """Each operator has a kernel and a helper. They call helpers of any file, in cycles too, and operators by name."""
    chance = random.Random(seed)
    count = files * operators_per_file
    helpers_of: dict[str, list[str]] = {}
    operators_of: dict[str, list[str]] = {}
    sources = {}
    for file in range(files):
        functions, registrations, declared = [], [], set()
        for number in range(file * operators_per_file, (file + 1) * operators_per_file):
            for function, most in ((f"kernel_{number}", 2), (f"helper_{number}", 1)):
                helpers = helpers_of[function] = [
                    f"helper_{chance.randrange(count)}" for _ in range(chance.randint(0, most))
                ]
                aten, named = chance.choice(ATEN), f"generated::op_{chance.randrange(count)}"
                operators_of[function] = [f"aten::{aten}", named]
                calls = "".join(f"  if (flag) y = {helper}(y);\n" for helper in helpers)
                functions.append(
                    f'Tensor {function}(const Tensor& x) {{\n  Tensor y = by_name("{named}", x.{aten}());\n'
                    f"{calls}  return y;\n}}\n"
                )
                declared.update(helpers)
            kernel = chance.choice(_STYLES).format(f"kernel_{number}")
            registrations.append(f'  m.def("op_{number}(Tensor x) -> Tensor", {kernel});\n')
        sources[f"part_{file}.cpp"] = "".join(
            [
                _HEADER,
                "extern volatile bool flag;\n",
                *(f"Tensor {helper}(const Tensor& x);\n" for helper in sorted(declared)),
                _BY_NAME if file == 0 else "",
                *functions,
                "TORCH_LIBRARY_FRAGMENT(generated, m) {\n",
                *registrations,
                "}\n",
            ]
        )
    graph = {f"generated::op_{n}": _reached(f"kernel_{n}", helpers_of, operators_of) for n in range(count)}
    return Program(sources, {"__ROOT__": set(), **graph})


def _reached(kernel: str, helpers_of: dict[str, list[str]], operators_of: dict[str, list[str]]) -> set[str]:
    functions = [kernel]
    for function in functions:
        functions.extend(set(helpers_of[function]) - set(functions))
    return {operator for function in functions for operator in operators_of[function]}
