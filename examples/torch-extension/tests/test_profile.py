"""The static graph against what PyTorch's profiler sees each operator call."""

import os
from pathlib import Path

import pytest
import torch
import yaml
from sigops import ops

# Arguments after the signal, chosen to take every branch that calls an operator.
ARGUMENTS = {
    "center": (),
    "clip": (0.1,),
    "downsample": (2,),
    "energy": (),
    "limit": (0.1,),
    "normalize": (),
    "power": (3,),
    "rms": (),
    "scale": (2.0,),
    "smooth": (1,),
    "standardize": (),
}


@pytest.fixture(scope="module")
def graph():
    entries = yaml.safe_load(Path(os.environ["PIPELINE_STEP_ANALYZE"], "deps.yaml").read_text())
    return {entry["name"]: {edge["name"] for edge in entry["depends"]} for entry in entries}


def test_the_graph_has_exactly_the_registered_operators(graph):
    registered = {
        name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names() if name.startswith("sigops::")
    }
    assert registered == set(graph) - {"__ROOT__"} == {f"sigops::{name}" for name in ARGUMENTS}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_the_direct_calls_are_those_of_the_graph(name, signal, graph):
    strided = signal.t()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        getattr(ops, name)(strided, *ARGUMENTS[name])
    (outermost,) = (event for event in profile.events() if event.cpu_parent is None and event.name.startswith("sigops"))
    assert {child.name for child in outermost.cpu_children} == graph[f"sigops::{name}"]
