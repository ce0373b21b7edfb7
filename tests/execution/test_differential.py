"""After any edit, a run with the caches equals one from an empty cache. The long form is a benchmark."""

import random

import pytest

from tests.support.differential import SHAPES, WITHOUT_FIX, compare


def faults(*arguments):
    return (fault for _, found in compare(*arguments) for fault in found)


@pytest.mark.parametrize("shape", ["build", "project", "source"])
@pytest.mark.slow
def test_every_kind_of_edit(run, tmp_path, shape):
    kinds = SHAPES[shape].edits
    results = list(compare(tmp_path, run, shape, 1, random.Random(1).sample(kinds, len(kinds))))
    assert not [fault for _, found in results for fault in found]
    assert shape != "build" or sum(counts["compiler cache hits"] for counts, _ in results) > len(kinds)


@pytest.mark.slow
def test_edits_that_pass_from_step_to_step(run, tmp_path):
    assert not list(faults(tmp_path, run, "whole", 1, ["port", "patch", "port"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fix", "shape", "edit"),
    [
        ("tags", "source", "tag"),
        ("ignore-rules", "project", "ignore_rules"),
        ("file-times", "project", "file"),
        ("empty-folder", "build", "build_option"),
    ],
)
def test_it_finds_a_fault_whose_fix_is_taken_out(run, tmp_path, fix, shape, edit):
    with WITHOUT_FIX[fix]():
        assert f"({edit}): {'build' if shape == 'build' else 'look'} gave" in next(
            faults(tmp_path, run, shape, 1, [edit] * 20)
        )
