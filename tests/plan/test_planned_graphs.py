"""Random graphs give NumPy's values, whatever the planner's thresholds are."""

import numpy as np
import pytest
from plan_rig import run_graph
from random_graphs import RandomGraph
from support.thresholds import lowered_thresholds

from weavepy.compiler.llvm.target import host_levels


def check(seed):
    case = RandomGraph(seed)
    outputs = run_graph(case.graph, case.arrays)
    for actual, expected in zip(outputs + case.arrays, case.outputs + case.finals, strict=True):
        assert actual.shape == expected.shape
        np.testing.assert_array_equal(actual, expected, err_msg=f"seed {seed}")


@pytest.mark.parametrize("seed", range(60))
def test_random_graph(seed):
    check(seed)


@pytest.mark.parametrize("seed", range(100, 200))
def test_random_graph_with_lowered_thresholds(seed):
    with lowered_thresholds():
        check(seed)


@pytest.mark.slow
@pytest.mark.parametrize("target", host_levels())
def test_many_random_graphs_on_each_target(target, monkeypatch):
    monkeypatch.setenv("WEAVEPY_TARGET", target)
    with lowered_thresholds():
        for seed in range(1000, 1300):
            check(seed)
